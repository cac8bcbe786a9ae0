"""The Faust worker: consumer group, transactions, recovery, metrics and views."""
