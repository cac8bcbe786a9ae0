"""What a partition stores, and how it is rebuilt from that. docs/state.md has the format."""
