"""Steps that play one arm or setting for everyone."""
