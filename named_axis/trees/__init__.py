"""Walking and realigning pytrees that hold Tensors or named variables. Private."""
