"""What a worker tells Prometheus: its pipeline, its partitions and its experiments."""
