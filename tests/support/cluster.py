"""Three real Kafka nodes, of which any one can be lost."""

from concurrent.futures import ThreadPoolExecutor

from stream_agent.local.broker import Broker
from stream_agent.local.processes import free_port


class Cluster:
    """Topics have three replicas by default, and a write needs two of them.

    `brokers` maps a node id, as in a client's metadata, to a `Broker` to kill and start again.
    """

    def __init__(self, directory, properties=None):
        controller_ports = {node_id: free_port() for node_id in (1, 2, 3)}
        self.brokers = {
            node_id: Broker(
                directory / f"node-{node_id}",
                properties=properties,
                node_id=node_id,
                controller_ports=controller_ports,
            )
            for node_id in controller_ports
        }

    @property
    def bootstrap_servers(self):
        return ",".join(broker.bootstrap_servers for broker in self.brokers.values())

    def __enter__(self):
        try:
            # Together, because none is ready until a majority is up.
            with ThreadPoolExecutor() as pool:
                list(pool.map(Broker.start, self.brokers.values()))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # In an orderly stop, the last node would wait for a majority that has gone.
        for broker in self.brokers.values():
            broker.kill()
