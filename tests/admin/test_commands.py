import getpass
import signal

import pytest

from stream_agent.kafka.topics import home_finder
from stream_agent.local.processes import free_port
from tests.admin.support import messages, stop, summary, teach, wait_for
from tests.support.deployment import Deployment, wait_until
from tests.support.program import fail, run, succeed

EXPERIMENTS = """
[experiments."gateway*"]
arms = ["adyen", "stripe", "tier=gold"]
policy = "remix-auto"
step = { seconds = 3600 }
[experiments."counted*"]
arms = ["a", "b"]
policy = "remix-auto"
[experiments."shop.*"]
parameters = { price = { min = 1, max = 20 }, limit = { min = 1, max = 64, step = 1 } }
step = { seconds = 3600 }
"""


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    """One running worker. Each test has an experiment of its own."""
    with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp("live")) as app:
        app.configure(EXPERIMENTS, partitions=2)
        app.start()
        yield app


def begin(*words):
    """An order that makes its experiment."""
    ended = run(*words)
    assert ended.code == 0
    assert "this order has made a new one" in ended.err


def decisions_of(app, name, count):
    reader = app.read("decisions")

    def enough():
        found = [each for each in reader.values() if each["experiment"] == name]
        return len(found) >= count and found

    return wait_until(enough, f"{count} decisions of {name}")


def test_a_pin_ends_an_hour_long_step_and_leaves_a_record_of_who_and_why(live):
    ended = live.command("pin", "CONFIG", "gateway.pin", "stripe", "--why", "adyen is down")

    assert (ended.returncode, ended.stdout) == (0, "Accepted: pin gateway.pin stripe\n")
    newest = decisions_of(live, "gateway.pin", 2)[-1]
    assert (newest["step"], newest["arm"], newest["reason"]) == (2, "stripe", "pinned")
    (receipt,) = [r for r in messages(live, "audit") if r["experiment"] == "gateway.pin"]
    assert (receipt["by"], receipt["why"]) == (getpass.getuser(), "adyen is down")

    succeed("unpin", live.config_path, "gateway.pin")
    assert decisions_of(live, "gateway.pin", 3)[-1]["reason"] != "pinned"


def test_a_pattern_reaches_every_partition_and_a_slip_in_a_name_is_warned_of(live):
    names = [f"gateway.llm.{region}" for region in ("eu", "us", "asia", "africa", "oceania")]
    assert len(set(map(home_finder(2), names))) == 2
    live.send("rewards", *({"experiment": name, "reward": 1} for name in names))
    for name in names:
        decisions_of(live, name, 1)

    ended = live.command("pin", "CONFIG", "gateway.llm.*", "stripe")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert {decisions_of(live, name, 2)[-1]["reason"] for name in names} == {"pinned"}

    ended = live.command("pause", "CONFIG", "gateway.llm.aisa", "adyen")
    assert "has made a new one. Did you mean 'gateway.llm.asia'?" in ended.stderr


def test_a_pin_with_an_expiry_ends_by_itself(live):
    begin("pin", live.config_path, "gateway.brief", "tier=gold", "--seconds", 0.3)

    _, pinned, after = decisions_of(live, "gateway.brief", 3)
    assert (pinned["arm"], pinned["reason"]) == ("tier=gold", "pinned")
    assert after["reason"] != "pinned"


def test_an_arm_is_added_and_then_paused_for_a_time(live):
    begin("add", live.config_path, "gateway.added", "newpay")
    assert "newpay" in summary(live, "gateway.added")["arms"]

    succeed("pause", live.config_path, "gateway.added", "newpay", "--seconds", 3600)
    assert summary(live, "gateway.added")["paused"]["newpay"]["until"] is not None


def test_pausing_the_arm_in_play_moves_off_it_in_mid_step(live):
    begin("unpin", live.config_path, "gateway.pause")
    arm = summary(live, "gateway.pause")["playing"]

    succeed("pause", live.config_path, "gateway.pause", arm, "--by", "ana")
    paused = summary(live, "gateway.pause")
    assert (paused["step"], paused["paused"][arm]["by"]) == (2, "ana")
    assert paused["playing"] != arm

    succeed("resume", live.config_path, "gateway.pause", arm)
    assert summary(live, "gateway.pause")["paused"] == {}


def test_a_reset_forgets_the_rewards_but_not_the_step_number(live):
    assert teach(live, "counted.reset", [1, 0, 1])["rewards"] == 3

    succeed("reset", live.config_path, "counted.reset")

    after = summary(live, "counted.reset")
    assert (after["rewards"], after["step"]) == (0, 5)


@pytest.mark.parametrize(
    "words", [["price=7.5", "limit=8"], ["limit=8,price=7.5"], ["price = 7.5, limit = 8.0"]]
)
def test_a_setting_is_pinned_however_it_is_separated(live, words):
    name = f"shop.{len(words[0])}"
    begin("pin", live.config_path, name, *words)

    assert summary(live, name)["playing"] == {"price": 7.5, "limit": 8}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["pin", "gateway.no", "paypal"], "there is no arm 'paypal'"),
        (["pin", "shop.no", "price=70", "limit=1"], "price = 70 is outside [1, 20]"),
        (["pin", "shop.no", "price=7"], "not a value for each of price, limit"),
        (["pause", "shop.no", "price"], "needs named arms"),
        (["reset", "gatway"], "'gatway' is not configured"),
    ],
)
def test_the_workers_refusal_comes_back_to_the_sender(live, words, cause):
    line = fail(words[0], live.config_path, *words[1:])

    assert line.startswith(f"stream-agent: refused: {words[0]} {words[1]}")
    assert cause in line


def test_a_command_on_a_reward_topic_is_rejected_and_not_obeyed(live):
    order = {"experiment": "counted.forged", "command": "pin", "arm": "a"}
    live.send("rewards", order)

    rejected = live.read("rejected")
    wait_until(lambda: order in rejected.values(), "the rejection")
    assert teach(live, "counted.forged", [1])["pin"] is None
    assert "counted.forged" not in {each["experiment"] for each in messages(live, "audit")}


def test_orders_survive_sigkill_and_one_sent_meanwhile_is_applied_after_it(app):
    app.configure(EXPERIMENTS, partitions=1, session_timeout_seconds=2)
    worker = app.start()
    begin("pin", app.config_path, "gateway", "stripe", "--by", "ana", "--seconds", 3600)
    pin = summary(app, "gateway")["pin"]
    stop(app, worker, signal.SIGKILL)

    unanswered = run("pause", app.config_path, "gateway", "adyen", "--wait", 0.2)
    assert (unanswered.code, unanswered.out) == (3, "")
    assert "no worker has answered" in unanswered.err
    assert "will be applied when one does" in unanswered.err
    table = succeed("status", app.config_path)
    assert "NO WORKER IS RUNNING" in table
    assert "paused" not in table

    app.start()
    app.read("audit").wait_for(2)
    # The pause has a decision of its own, by which servers hear of it.
    after = wait_for(app, "gateway", pin=pin, playing="stripe", step=3)
    assert list(after["paused"]) == ["adyen"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["pin", "shop.eu", "price=7,5"], "write price=NUMBER limit=NUMBER, with decimal points"),
        (["pin", "shop.eu", "7.5"], "is not a setting"),
        (["pin", "shop.eu", "price=nan", "limit=1"], "is not a setting"),
        (["pin", "shop.eu", "price=1", "price=2"], "is not a setting"),
        (["pin", "gateway", "adyen", "--seconds", "0"], "`seconds`"),
        (["pin", "gateway", "adyen", "--seconds", "nan"], "`seconds`"),
        (["reset", "gateway", "--why", "x" * 1001], "`why`"),
        (["reset", "gateway", "--why", "\udcff"], "not UTF-8"),
        (["reset", ""], "1 to 200 characters"),
        (["reset", "gateway"], "cannot reach Kafka at 127.0.0.1:"),
    ],
)
def test_a_mistake_is_named_without_a_broker(tmp_path, words, cause):
    config = tmp_path / "agent.toml"
    config.write_text(f'[kafka]\nbootstrap_servers = "127.0.0.1:{free_port()}"\n{EXPERIMENTS}')

    assert cause in fail(words[0], config, *words[1:])


def test_a_misspelt_app_id_is_named_and_creates_no_topic(app):
    app.configure(EXPERIMENTS)

    for words in ["status"], ["reset", "gateway"]:
        assert f"found no app {app.app_id!r}" in fail(words[0], app.config_path, *words[1:])
    assert not [name for name in app.admin().list_topics(timeout=30).topics if app.app_id in name]
