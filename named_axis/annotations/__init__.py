"""Annotations that name axes, and the decorator that checks them."""
