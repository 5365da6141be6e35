"""Loading, saving and comparing with PyTorch models."""
