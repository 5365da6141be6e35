"""Scripts for working on the library."""
