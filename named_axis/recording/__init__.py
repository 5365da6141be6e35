"""``record``, symbols, ``Network`` and its format. Private."""
