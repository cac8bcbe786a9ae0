"""No reward is lost to a sidecar's start or restart, though it has no `signing_key`."""

import base64
import json
import signal
import socket

import pytest

from stream_agent.config.serve import ServeConfig
from stream_agent.local.processes import LOOPBACK, free_port
from stream_agent.serve.signing import Signer
from tests.client.support import wait_for_rewards
from tests.faults.proxy import Proxy
from tests.serve.support import Served
from tests.support.deployment import wait_until

EXPERIMENTS = """
[experiments.gateway]
arms = ["adyen", "stripe"]
policy = "split"
step = { seconds = 3600 }
"""


def forgeries(app, token):
    payload, signature = token.split(".")
    inner = base64.urlsafe_b64decode(payload + "==").decode()
    altered = base64.urlsafe_b64encode(inner.replace("stripe", "adyen").encode()).decode()
    guesser = Signer(ServeConfig(), app.app_id)
    guesser.share(bytes(16))
    return [f"{altered.rstrip('=')}.{signature}", guesser.sign(inner)]


@pytest.mark.parametrize("stops_at_once", [False, True])
def test_rewards_count_after_a_restart_even_one_while_kafka_is_down(app, kafka, stops_at_once):
    app.configure(EXPERIMENTS, partitions=1)
    first = Served(app).wait_listening()  # Before the topics exist.
    early = first.ok("/played/gateway", {"arm": "stripe"})["token"]
    app.start()

    def lasting_token():
        answer = first.ok("/played/gateway", {"arm": "stripe"})
        return answer["step"] and ".k" in answer["token"][-26:-24] and answer["token"]

    token = wait_until(lasting_token, "the shared key")
    first.ok("/reward", {"token": early, "reward": 1})
    wait_for_rewards(app, "gateway", 1)
    first.stop(signal.SIGKILL)

    door = free_port()
    app.configure(EXPERIMENTS, bootstrap_servers=f"{LOOPBACK}:{door}")
    second = Served(app, max_buffered="3").wait_listening()
    assert second.call("/reward", {"token": token, "reward": 7})[0] == 400
    assert second.call("/reward", {"token": token[:-1], "reward": 1})[0] == 403
    for each in token, *forgeries(app, token):
        second.ok("/reward", {"token": each, "reward": 1})
    assert second.call("/reward", {"token": token, "reward": 1})[0] == 503
    assert second.metric("serve_rewards_buffered") == 3

    if stops_at_once:
        second.process.terminate()
        wait_until(lambda: second.get("/healthz")[0] is None, "it to stop listening")
    with Proxy({door: kafka.port}):
        if not stops_at_once:
            wait_until(lambda: second.metric("serve_rewards_sent_total"), "the held reward")
            assert second.metric("serve_rewards_dropped_total") == 2
            for forged in forgeries(app, token):
                assert second.call("/reward", {"token": forged, "reward": 1})[0] == 403
            second.process.terminate()
        assert second.process.wait(60) == 0

    assert "Dropped 2 of the rewards" in second.log
    assert "Traceback" not in first.log + second.log
    assert wait_for_rewards(app, "gateway", 2)["arms"]["stripe"]["rewards"] == 2


def test_rewards_that_are_queued_before_kafka_is_up_are_shown_and_sent_later(app, kafka):
    app.configure(EXPERIMENTS, partitions=1)
    app.start()
    door = free_port()
    app.configure(EXPERIMENTS, bootstrap_servers=f"{LOOPBACK}:{door}")
    served = Served(app).wait_listening()
    reward = json.dumps({"token": served.ok("/decide/gateway")["token"], "reward": 1})

    def counts():
        names = "buffered", "sent_total", "dropped_total"
        return [served.metric(f"serve_rewards_{name}") for name in names]

    request = f"POST /reward HTTP/1.1\r\nHost: a\r\nContent-Length: {len(reward)}\r\n\r\n{reward}"
    with socket.create_connection((LOOPBACK, served.port), timeout=60) as connection:
        for _ in range(60):  # Many at once, as 12,000 round trips are slow on a busy machine.
            connection.sendall(request.encode() * 200)
            answers = b""
            while answers.count(b"}") < 200:
                answers += connection.recv(2**16) or pytest.fail("it hung up")
            assert answers.count(b'{"status":"queued"}') == 200
    assert counts() == [12_000, 0, 0]

    with Proxy({door: kafka.port}):
        wait_until(lambda: counts() == [0, 12_000, 0], "all to be sent")
    wait_for_rewards(app, "gateway", 12_000)
