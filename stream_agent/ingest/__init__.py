"""From records to the engine's events, and from its results to records."""
