import json
from collections import Counter

import pytest

from tests.client.support import summary, wait_for_rewards
from tests.serve.support import Served
from tests.support.deployment import Deployment, wait_until

EXPERIMENTS = """
[experiments."gateway.*"]
arms = ["adyen", "stripe", "world pay"]
policy = "split"
step = { seconds = 3600 }
baseline = { adyen = 0.799, stripe = 0.2, "world pay" = 0.001 }
rollout = 0
context = { country = "category" }

[experiments.banner]
arms = ["true", "false"]
policy = "split"
step = { seconds = 3600 }

[experiments."eu/price"]
parameters = { price = { min = 1, max = 20 } }
step = { seconds = 3600 }

[experiments.asked]
arms = ["a", "b", "c"]
policy = "remix-auto"
step = { on_request = true }
"""
KEY = "a key of sixteen characters or more"


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp("live")) as deployment:
        deployment.configure(EXPERIMENTS, partitions=1)
        deployment.start()
        yield deployment


@pytest.fixture(scope="module")
def served(live):
    served = Served(live, signing_key=KEY, request_timeout_seconds="50").wait_ready()
    wait_until(lambda: served.ok("/decide/banner")["step"], "the first decisions")
    return served


def start(live, served, name):
    """A pattern experiment, which its first reward starts."""
    default = served.ok(f"/decide/{name}")
    assert (default["reason"], default["probability"]) == ("default", None)
    served.ok("/reward", {"token": default["token"], "reward": 1})
    wait_for_rewards(live, name, 1)
    wait_until(lambda: served.call(f"/weights/{name}", method="GET")[0] == 200, "its weights")


def test_decisions_follow_the_weights_and_each_reward_credits_its_own_arm(live, served):
    start(live, served, "gateway.eu")
    before = summary(live, "gateway.eu")["arms"]
    weights = served.ok("/weights/gateway.eu", method="GET")["weights"]
    context = {"country": "DE", "card number": "4111"}

    answers = [served.ok("/decide/gateway.eu", {"key": n, "context": context}) for n in range(60)]
    for answer in answers:
        served.ok("/reward", {"token": answer["token"], "reward": True})
    own = served.ok("/played/gateway.eu", {"arm": "world pay"})
    for _ in range(2):
        served.ok("/reward", {"token": own["token"], "reward": 0, "id": "pay-1"})
    served.ok("/reward", {"token": answers[0]["token"], "discard": True})

    assert all(answer["probability"] == pytest.approx(weights[answer["arm"]]) for answer in answers)
    again = served.ok("/decide/gateway.eu", {"key": "7", "context": {"country": "DE"}})
    assert again == answers[7]
    wait_until(lambda: summary(live, "gateway.eu")["discarded"] == 1, "the discard")
    arms = wait_for_rewards(live, "gateway.eu", 62)["arms"]
    credited = Counter({arm: arms[arm]["rewards"] - before[arm]["rewards"] for arm in arms})
    assert credited == Counter(answer["arm"] for answer in [*answers, own])
    assert served.metric("serve_decisions_total", experiment="gateway.*", source="agent") >= 61


def test_an_experiment_on_request_is_asked_and_one_with_parameters_gives_a_setting(live, served):
    question = {"request_id": "trip-1", "eligible": ["retired", "c"]}
    answer = served.ok("/decide/asked", question)
    served.ok("/reward", {"token": answer["token"], "reward": 0.25})

    assert (answer["arm"], answer["step"]) == ("c", 1)
    assert served.ok("/decide/asked", question) == answer
    assert wait_for_rewards(live, "asked", 1)["arms"]["c"]["mean_reward"] == 0.25
    assert served.ok("/decide/eu/price")["arm"] == summary(live, "eu/price")["playing"]


def test_flags_have_the_type_of_their_experiment(served):
    context = {"context": {"targetingKey": "user-1", "plan": {"nested": []}}}

    flags = served.ok("/ofrep/v1/evaluate/flags", context)["flags"]

    banner, price = flags
    assert banner == served.ok("/ofrep/v1/evaluate/flags/banner", context)
    assert banner["value"] is (banner["variant"] == "true")
    assert banner["variant"] == served.ok("/decide/banner", {"key": "user-1"})["arm"]
    assert (banner["reason"], list(price["value"])) == ("SPLIT", ["price"])
    served.ok("/reward", {"token": banner["metadata"]["token"], "reward": 1})


@pytest.mark.parametrize("key", [0, ""])
def test_a_flag_draws_for_an_empty_key_as_decide_does(served, key):
    asked = {"context": {"targetingKey": key}}

    variants = {served.ok("/ofrep/v1/evaluate/flags/banner", asked)["variant"] for _ in range(30)}

    assert variants == {served.ok("/decide/banner", {"key": key})["arm"]}


def test_all_flags_are_sent_again_only_if_they_differ(served):
    def ask(key, **headers):
        body = json.dumps({"context": {"targetingKey": key}})
        return served.exchange("POST", "/ofrep/v1/evaluate/flags", body, headers)

    first, body = ask(0)
    known = {"If-None-Match": f'"other", {first.headers["ETag"]}'}
    other_key = next(key for key in range(1, 60) if ask(key)[1] != body)

    again, nothing = ask(0, **known)
    assert (again.status, again.headers["ETag"], nothing) == (304, first.headers["ETag"], b"")
    assert ask(other_key, **known)[0].status == 200


def test_a_sidecar_with_an_older_file_takes_new_arms_and_new_experiments_rewards(live, served):
    start(live, served, "gateway.new-arm")
    newer = live.config_path.read_text()
    older = newer.replace(', "world pay"]', "]").replace('0.2, "world pay" = 0.001', "0.201")
    live.config_path.write_text(older.replace("experiments.banner", "experiments.other"))
    old = Served(live, signing_key=KEY).wait_ready()
    live.config_path.write_text(newer)
    wait_until(lambda: old.ok("/decide/gateway.new-arm")["step"], "its decision")

    own = old.ok("/played/gateway.new-arm", {"arm": "world pay"})
    old.ok("/reward", {"token": own["token"], "reward": 1})

    assert wait_for_rewards(live, "gateway.new-arm", 2)["arms"]["world pay"]["rewards"] >= 1
    for name in "gateway.new-arm", "gateway.unstarted":
        assert old.ok(f"/decide/{name}", {"eligible": ["world pay"]})["arm"] == "world pay"
    assert old.call("/played/gateway.new-arm", {"arm": "paypal"})[0] == 400
    old.ok("/reward", {"token": served.ok("/decide/banner")["token"], "discard": True})


def test_the_agent_check_gives_shares_against_the_leader_and_obeys_a_pause(live, served):
    start(live, served, "gateway.us")

    def percents():
        arms = b"adyen", b"stripe", b"'world pay'"
        return [served.agent_check(b"gateway.us %s\n" % arm) for arm in arms]

    assert percents() == ["100%\n", "25%\n", "1%\n"]
    live.send("control", {"experiment": "gateway.us", "command": "pause", "arm": "adyen"})
    wait_until(lambda: percents()[:2] == ["0%\n", "100%\n"], "the pause")
    for line in b"gateway.us unknown\n", b"gateway.new adyen\n", b"'\n", b"\xff\n":
        assert served.agent_check(line) == "\n"


def test_another_sidecar_takes_a_token_after_a_change_of_key_and_sends_it_as_it_stops(live, served):
    start(live, served, "gateway.asia")
    token = served.ok("/decide/gateway.asia")["token"]
    other = Served(live, signing_key=KEY.upper(), former_signing_key=KEY).wait_ready()

    other.ok("/reward", {"token": token, "reward": 1})
    newer = other.ok("/decide/banner")["token"]

    assert other.stop() == 0
    wait_for_rewards(live, "gateway.asia", 2)
    assert served.call("/reward", {"token": newer, "reward": 1})[0] == 403
