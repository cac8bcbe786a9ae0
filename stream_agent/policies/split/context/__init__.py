"""`split` with features: learns which arm is best for which requests.

Clients import `rule` alone, so this file imports nothing.
"""
