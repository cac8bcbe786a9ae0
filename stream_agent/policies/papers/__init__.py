"""Remix-UCB and HCT, as their papers give them."""
