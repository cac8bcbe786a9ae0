"""A Kafka worker that learns one repeated choice from dependent rewards.

The public Python surface is what `stream_agent.client`, `stream_agent.embedded`,
`stream_agent.policies` and `stream_agent.policies.conformance` list in `__all__`. Every other
module is internal.
"""
