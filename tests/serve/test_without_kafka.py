"""A sidecar whose Kafka has never been up: what it still answers, and what it refuses."""

import base64
import gzip
import json
from collections import Counter

import pytest

from stream_agent.config.file import load_config
from stream_agent.config.serve import ServeConfig
from stream_agent.errors import ConfigError
from stream_agent.local.processes import LOOPBACK, free_port
from stream_agent.serve import main
from stream_agent.serve.signing import Signer
from tests.serve.support import DOCUMENT, Served
from tests.support.deployment import Deployment

pytestmark = pytest.mark.slow

EXPERIMENTS = """
[experiments.gateway]
arms = ["adyen", "stripe", "worldpay"]
policy = "split"
baseline = { stripe = 0.5, worldpay = 0.5 }
context = { amount = "number" }

[experiments."route.*"]
arms = ["north", "south"]
policy = "remix-auto"

[experiments.llm]
arms = ["mini", "large"]
maximize = "quality - cost"

[experiments.price]
parameters = { price = { min = 1, max = 20 } }

[experiments.batch]
parameters = { size = { min = 1, max = 64, step = 1, start = 32 } }
"""
KEY = "a key of sixteen characters or more"
FLAG = "/ofrep/v1/evaluate/flags"


@pytest.fixture(scope="module")
def down(tmp_path_factory):
    with Deployment(f"{LOOPBACK}:{free_port()}", tmp_path_factory.mktemp("down")) as deployment:
        deployment.configure(EXPERIMENTS)
        yield deployment


@pytest.fixture(scope="module")
def served(down):
    return Served(down, signing_key=KEY).wait_listening()


def test_it_gives_the_callers_default_or_else_what_was_played_before_the_agent(served):
    drawn = Counter(served.ok("/decide/gateway", {"key": key})["arm"] for key in range(40))

    assert drawn.keys() == {"stripe", "worldpay"}
    assert served.ok("/decide/gateway", {"default": "adyen"})["arm"] == "adyen"
    assert served.ok("/decide/gateway", {"eligible": ["adyen"]})["arm"] == "adyen"
    assert served.ok("/decide/route.eu", b"\xef\xbb\xbf{}\r\n")["arm"] == "north"
    assert json.dumps(served.ok("/decide/batch")["arm"]) == '{"size": 32}'
    assert served.ok("/decide/price", {"default": {"price": 9.5}})["arm"] == {"price": 9.5}
    assert served.get("/readyz")[0] == 503
    assert (served.metric("serve_connected"), served.metric("serve_fault")) == (0, 1)
    assert json.loads(served.get("/openapi.json")[1]) == DOCUMENT


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/decide/price", {}, 503, "cannot connect to Kafka"),
        ("/decide/gatway", {}, 404, "no experiment 'gatway'"),
        ("/decide/route." + "x" * 200, {}, 404, "no experiment"),
        ("/decide/gateway", {"elligible": []}, 400, "unknown field `elligible`"),
        ("/decide/gateway", {"eligible": ["paypal"]}, 400, "names no arm"),
        ("/decide/gateway", {"eligible": ["adyen"], "default": "stripe"}, 400, "not among"),
        ("/decide/gateway", {"context": {"amount": "ten"}}, 400, "`context.amount` is a number"),
        ("/decide/gateway", {"key": 1.5}, 400, "`key`"),
        ("/decide/gateway", b"key=1", 400, "not JSON"),
        ("/decide/gateway", b'{"key": "\xff"}', 400, "not JSON"),
        ("/decide/gateway", b'{"context": {"a":' + b"[" * 100_000, 400, "nested too deeply"),
        ("/decide/gateway", b" " * (2**18 + 1), 413, "262144 bytes"),
        ("/decide/gateway", [b" " * 2**16] * 4 + [b"{}"], 413, "262144 bytes"),
        ("/played/gateway", {"arm": "paypal"}, 400, "not an arm"),
        ("/played/route.eu", {"arm": "north"}, 400, "only from its own choices"),
        ("/reward", {"token": "x"}, 400, "either `reward` or `discard`"),
        ("/reward", b'{"token": "x", "reward": 1e999}', 400, "out of range"),
        (f"{FLAG}/gatway", {}, 404, "FLAG_NOT_FOUND"),
        (f"{FLAG}/gateway", b"{", 400, "PARSE_ERROR"),
        (f"{FLAG}/gateway", {"context": {"targetingKey": [1]}}, 400, "INVALID_CONTEXT"),
        (f"{FLAG}/gateway", {}, 400, "GENERAL"),
        (f"{FLAG}/gateway", b" " * (2**18 + 1), 400, "262144 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_request_that_cannot_be_served_is_told_why(served, path, body, status, words):
    answer = served.call(path, body)

    assert answer[0] == status
    assert words in str(answer[1])
    assert "Traceback" not in served.log


def test_it_unpacks_no_body_and_serves_no_web_page(served):
    packed = gzip.compress(b" " * 2**24 + b"{}")

    assert served.call("/decide/gateway", packed, **{"Content-Encoding": "gzip"})[0] == 400
    assert served.call("/decide/gateway", {}, Origin="http://page.example")[0] == 403


def test_only_its_own_apps_token_as_it_was_given_can_carry_a_reward(down, served):
    token = served.ok("/decide/route.signed")["token"]
    payload, signature = token.split(".")
    inner = base64.urlsafe_b64decode(payload + "==").decode()
    altered = base64.urlsafe_b64encode(inner.replace("north", "south").encode()).decode()
    buffered = served.metric("serve_rewards_buffered")

    for other in (
        inner,
        payload,
        f"{altered.rstrip('=')}.{signature}",
        Signer(ServeConfig(signing_key=KEY), "another-app").sign(inner),
        Signer(ServeConfig(), down.app_id).sign(inner),
        "é.é",
    ):
        assert served.call("/reward", {"token": other, "reward": 1})[0] == 403
    assert "outside 0 to 1" in served.call("/reward", {"token": token, "reward": 250})[1]["error"]
    assert served.metric("serve_rewards_buffered") == buffered

    served.ok("/reward", {"token": token, "reward": 1})
    assert served.metric("serve_rewards_buffered") == buffered + 1


def test_a_token_that_the_last_release_signed_is_good():
    signer = Signer(ServeConfig(signing_key=KEY), "shop")
    signed = "WyJnYXRld2F5Iiw3LCJhZHllbiIsbnVsbF0.bzlmLK9kgTL_lKuoRcSMbyul"

    assert signer.verify(signed) == '["gateway",7,"adyen",null]'


def test_with_a_bearer_token_only_the_probes_answer_without_it(down):
    served = Served(down, bearer_token="open-sesame").wait_listening()

    for headers in {}, {"Authorization": "Bearer open"}, {"Authorization": "Basic open-sesame"}:
        for path in "/decide/gateway", "/reward", "/played/gateway", FLAG, f"{FLAG}/gateway":
            assert served.call(path, {}, **headers)[0] == 401
    assert [served.get(path)[0] for path in ("/weights/gateway", "/metrics")] == [401, 401]
    served.ok("/decide/gateway", Authorization="bearer open-sesame")
    assert served.agent_check(b"gateway adyen wrong\n") == "\n"
    assert "third word" in served.log
    assert "open-sesame" not in served.log


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "10.0.0.7", "sidecar"])
def test_it_will_not_start_beyond_loopback_without_a_bearer_token(down, monkeypatch, address):
    monkeypatch.setattr(main, "_serve", lambda *_: pytest.fail("it would have listened"))
    config = load_config(down.config_path, {"STREAM_AGENT_SERVE__BIND": address})

    with pytest.raises(ConfigError, match=r"serve\.bearer_token must be set"):
        main.run_sidecar(config)


def test_a_port_that_is_taken_is_named(down, served):
    done = down.command("serve", "CONFIG", "--port", str(served.port))
    assert done.returncode == 1
    assert f"cannot listen on {LOOPBACK}:{served.port}" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("result", "status", "words"),
    [
        ({"metrics": {"cost": 0.1, "quality": None}}, 200, "queued"),
        ({"metrics": {"quality": 0.8}, "amend": True}, 200, "queued"),
        ({"metrics": {"qualty": 0.8}}, 400, "no metric 'qualty'"),
        ({"metrics": {"cost": "0.1"}}, 400, "the metric 'cost' is a number"),
        ({"metrics": [1]}, 400, "come as a dict"),
        ({"reward": 1}, 400, "send the metrics quality, cost"),
    ],
)
def test_metrics_are_checked_before_they_are_queued(served, result, status, words):
    answer = served.call("/reward", {"token": served.ok("/decide/llm")["token"]} | result)

    assert answer[0] == status
    assert words in str(answer[1])
