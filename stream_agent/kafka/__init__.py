"""How the worker, the client and the commands reach Kafka. It does not import Faust."""
