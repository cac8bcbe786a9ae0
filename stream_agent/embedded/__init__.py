"""The agent in one process, with no broker."""
