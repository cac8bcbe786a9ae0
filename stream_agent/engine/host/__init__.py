"""Runs a policy, so that no fault of the policy's loses anything."""
