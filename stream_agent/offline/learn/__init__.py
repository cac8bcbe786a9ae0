"""Turns a log into the tallies that teach a live experiment each trial once."""
