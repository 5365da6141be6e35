"""Named variables, the base of the layers, and modules that hold other modules."""
