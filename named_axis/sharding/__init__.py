"""Placement by name. Private."""

from named_axis.sharding.by_name import shard

__all__ = ["shard"]  # Released pickles look for it here.
