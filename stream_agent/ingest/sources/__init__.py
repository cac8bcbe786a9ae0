"""Rewards mapped out of the user's own events.

An event becomes the same JSON that a client would have sent, and only that goes on to the
processor, so a payload never reaches another partition. Only `registry` does any I/O.
"""
