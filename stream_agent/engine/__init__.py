"""Events, the transitions of an experiment, and snapshots. No I/O, no clock."""
