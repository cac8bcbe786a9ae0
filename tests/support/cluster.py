"""Three real Kafka nodes, of which any one can be lost, and a cluster's quotas."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

from stream_agent.local.broker import Broker
from stream_agent.local.processes import free_port

_ALTER_CLIENT_QUOTAS = 49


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


def set_quotas(servers, client_id, **quotas):
    """Such as `producer_byte_rate=50_000`. None lifts one. librdkafka has no call for this."""

    def text(value):
        return struct.pack(">h", len(value)) + value.encode()

    one = struct.pack(">i", 1)
    request = struct.pack(">hhi", _ALTER_CLIENT_QUOTAS, 0, 0) + text("tests")
    request += one + one + text("client-id") + text(client_id) + struct.pack(">i", len(quotas))
    for name, value in quotas.items():
        request += text(name) + struct.pack(">d?", value or 0, value is None)
    request += struct.pack(">?", False)
    host, port = servers.split(",")[0].split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        *_, error = struct.unpack(">iiiih", connection.makefile("rb").read(18))
    assert error == 0, f"Kafka refused the quotas with error {error}"
