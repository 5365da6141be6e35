"""The layers, written with public ops only."""
