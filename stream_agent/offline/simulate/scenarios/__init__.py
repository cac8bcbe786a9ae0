"""Simulated environments whose best arm is known."""
