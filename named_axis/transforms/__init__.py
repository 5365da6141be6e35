"""Control flow, differentiation, adjoints and ``lift``. Private."""
