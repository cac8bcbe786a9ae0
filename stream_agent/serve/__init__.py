"""`stream-agent serve`: the client behind HTTP, for services that have no Kafka client."""
