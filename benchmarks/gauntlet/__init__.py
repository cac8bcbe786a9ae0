"""The embedded agent with default settings, beside plain rivals, in every world that we know."""
