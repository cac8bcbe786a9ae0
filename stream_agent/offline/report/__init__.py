"""Plots of a comparison, and the page that holds them. Importing its modules needs matplotlib."""
