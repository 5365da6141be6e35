"""Shard arrays by axis name. Private."""
