"""Policies without Kafka: scenarios, simulate, replay and their report."""
