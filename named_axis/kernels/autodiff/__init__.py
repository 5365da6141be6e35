"""Derivative rules, and the ``custom_vjp`` boundaries."""
