"""Exports an app's state to a file, and imports it into the same app or another."""
