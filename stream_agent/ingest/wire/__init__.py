"""Bytes to events and back, and the processor: records in, records out. No I/O."""
