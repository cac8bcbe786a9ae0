"""Joins exposures with what is tracked later for the same key."""
