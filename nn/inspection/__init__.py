"""Inspecting a model: the calls of its modules, and the roles of its parameters."""
