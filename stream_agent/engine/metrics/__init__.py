"""Rewards with several metrics, and the constraints and budgets on them."""
