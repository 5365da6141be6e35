"""Parity of the layers on inputs that we did not write: PyTorch's own ModuleInfo samples."""
