"""The positional code of the losses, one file a family."""
