"""Specs to an ordered plan: load, filter, select, shard."""
