"""`simulate` and `replay`: policies side by side, where every arm's result is known."""
