"""The rights in docs/security.md are enough for each role, and none can be spared."""

import pytest

from stream_agent.client import Client
from tests.admin.support import wait_for
from tests.security.acls import Right, grant, rights_of
from tests.security.secured import new_user
from tests.serve.support import Served
from tests.support import topics
from tests.support.deployment import Deployment, wait_until
from tests.support.program import fail, run, succeed

EXPERIMENTS = """
[experiments.gateway]
arms = ["a", "b"]
policy = "remix-auto"
[experiments.asked]
arms = ["a", "b"]
policy = "remix-auto"
step = { on_request = true }
"""
# A worker takes seconds to start, so it goes without one right of each row.
WORKER_SAMPLE = list({(each.operation, each.kind): each for each in rights_of("worker")}.values())
# A new app has nothing to recover, so only a check at the start finds that this one is missing.
WORKER_SAMPLE.append(Right("Read", "topic", "APP.state"))


def log_in(app, secured, rights, without=None):
    """Configure the app for a new user with these rights, and return that user's keys."""
    user = new_user()
    grant(app, user, [right for right in rights if right != without])
    app.configure(EXPERIMENTS, partitions=2, **secured.sasl(user))
    return secured.sasl(user) | {"app_id": app.app_id}


def make_it_write_everywhere(app):
    """One of the two rewards is forwarded."""
    for partition in 0, 1:
        reward = {"experiment": "gateway", "step": 1, "reward": 1}
        app.send("rewards", reward, b"rejected", partition=partition)
    app.send("control", {"experiment": "asked", "command": "unpin"})


@pytest.fixture(scope="module")
def live(secured, tmp_path_factory):
    with Deployment(secured.bootstrap_servers, tmp_path_factory.mktemp("live")) as app:
        log_in(app, secured, rights_of("worker"))
        app.start()
        yield app


def test_the_workers_rights_are_enough(live, secured):
    make_it_write_everywhere(live)

    live.read("rejected").wait_for(2)
    live.read("audit").wait_for(1)
    (worker,) = live.workers
    wait_until(lambda: worker.metric("forwarded_total") >= 1, "the forwarded reward")
    assert worker.is_ready()
    assert worker.metric("partition_failures_total") == 0


@pytest.mark.parametrize("missing", WORKER_SAMPLE, ids=str)
def test_a_worker_that_lacks_a_right_exits_and_names_the_resource(app, secured, missing):
    log_in(app, secured, rights_of("worker"), without=missing)
    worker, admin = app.spawn(), app.admin()

    def has_exited():
        return worker.process.poll() is not None

    wait_until(lambda: has_exited() or topics.partitions_of(admin, app.topic("state")), "topics")
    if not has_exited():
        make_it_write_everywhere(app)

    assert worker.process.wait(90) == 1
    *before, message = worker.log.splitlines()
    assert message.startswith("stream-agent: Kafka denies")
    assert missing.name.replace("APP", app.app_id).removesuffix("*") in message
    assert all(" INFO " in line for line in before), before


def test_the_clients_rights_are_enough(live, secured):
    with Client(**log_in(live, secured, rights_of("client"))) as client:
        assert not client.next_decision("gateway", "none", timeout=60).is_default
        decision = client.request("asked", "none", timeout=60)
        client.reward(decision, 1)
        assert client.flush(60)

    log_in(live, secured, rights_of("viewer"))
    wait_for(live, "asked", rewards=1)


def test_the_clients_rights_are_enough_for_sidecars_to_share_a_key(live, secured):
    log_in(live, secured, rights_of("client"))
    one, other = (each.wait_ready() for each in [Served(live), Served(live)])

    def is_taken():
        reward = {"token": one.ok("/decide/gateway")["token"], "discard": True}
        return other.call("/reward", reward)[0] == 200

    wait_until(is_taken, "a token that both know")
    wait_until(lambda: other.metric("serve_rewards_sent_total"), "its reward")
    assert [one.stop(), other.stop()] == [0, 0]


@pytest.mark.parametrize("missing", rights_of("client"), ids=str)
def test_a_client_that_lacks_a_right_names_the_topic(live, secured, missing):
    client = Client(**log_in(live, secured, rights_of("client"), without=missing))
    live.callback(client.close, 0)
    client.start(60)
    client.reward(client.decision("gateway", "none"), 1)
    client.request("asked", "none", timeout=0.1)

    fault = wait_until(lambda: client.health().fault, "the client's fault")
    client.close(0)

    assert f"denies access to the topic {missing.name.replace('APP', live.app_id)}" in fault


COMMANDS = {"operator": ["unpin", "gateway"], "viewer": ["status"]}


@pytest.mark.parametrize("role", COMMANDS)
def test_a_commands_rights_are_enough_for_it_and_not_for_the_other(live, secured, role):
    log_in(live, secured, rights_of(role))

    codes = {
        name: run(command, live.config_path, *rest).code
        for name, (command, *rest) in COMMANDS.items()
    }

    assert codes == {name: int(name != role) for name in COMMANDS}


@pytest.mark.parametrize(
    ("role", "missing"), [(role, right) for role in COMMANDS for right in rights_of(role)], ids=str
)
def test_a_command_that_lacks_a_right_names_the_resource(live, secured, role, missing):
    log_in(live, secured, rights_of(role), without=missing)
    command, *rest = COMMANDS[role]

    assert missing.name.replace("APP", live.app_id) in fail(command, live.config_path, *rest)


def test_a_viewer_exports_and_only_an_importer_imports(live, app, secured, tmp_path):
    log_in(live, secured, rights_of("viewer"))
    succeed("state", "export", live.config_path, tmp_path / "export")

    words = "state", "import", app.config_path, tmp_path / "export", "--replace"
    log_in(app, secured, rights_of("worker", "importer"))
    assert "Imported 2" in succeed(*words)
    assert "Imported 2" in succeed(*words)

    log_in(app, secured, rights_of("worker"))
    assert f"denies access to the topic {app.app_id}.decisions" in fail(*words)


def test_a_worker_that_may_not_grow_an_auto_created_topic_says_what_it_needs(app, secured):
    topics.create(app.admin(), app.topic("decisions"), 1)
    log_in(app, secured, rights_of("worker"))

    worker = app.spawn()

    assert worker.process.wait(90) == 1
    assert f"Alter on the topic {app.app_id}.decisions, which needs 2 partitions" in worker.log
