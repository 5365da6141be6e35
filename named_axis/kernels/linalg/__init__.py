"""Linear algebra on the last two axes of an array. The axes before them are batched."""
