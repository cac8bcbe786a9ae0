"""A local Apache Kafka, and the demo that runs on it."""
