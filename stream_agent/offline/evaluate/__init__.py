"""Answers from a log with one trial a row: which arm wins, and what a policy would have earned."""
