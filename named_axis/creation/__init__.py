"""Making Tensors: constants, data from other libraries, and random draws."""
