"""What workers and clients agree on: names, limits, messages and the draw."""
