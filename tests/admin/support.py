import json
import signal

from stream_agent.config.file import parse_config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects
from stream_agent.engine.roster import Roster
from stream_agent.store.export_file import Backup, write_backup
from stream_agent.store.values import StoredExperiment
from tests.support import topics
from tests.support.deployment import wait_until
from tests.support.program import succeed


def status(app):
    return json.loads(succeed("status", app.config_path, "--json"))


def summary(app, name):
    return json.loads(succeed("status", app.config_path, name, "--json"))["experiments"][name]


def wait_for(app, name, **expected):
    """The experiment's summary, once it has these values."""

    def reached():
        found = status(app)["experiments"].get(name, {})
        return expected.items() <= found.items() and found

    return wait_until(reached, f"{name} to have {expected}")


def teach(app, name, rewards, first_step=1):
    """Reward counted steps, each with an id, and return the summary after the last."""
    steps = enumerate(rewards, first_step)
    app.send("rewards", *({"experiment": name, "step": n, "reward": r, "id": n} for n, r in steps))
    return wait_for(app, name, step=first_step + len(rewards))


def learned(found):
    """The part of a summary that only a reward or a reset may change."""
    estimates = found["arms"].values() if "arms" in found else found["leaves"]
    return found["rewards"], found["mean_reward"], sum(each["pulls"] for each in estimates)


def stop(app, worker, how=signal.SIGTERM):
    worker.stop(how)
    wait_until(lambda: status(app)["workers"] == 0, "the group to be empty")


def ends(app, *roles):
    """Where each partition of these topics ends, so any write to them changes the result."""
    admin = app.admin()
    return {
        (role, number): end
        for role in roles
        for number, end in topics.ends(admin, app.topic(role)).items()
    }


def messages(app, role):
    """All that the topic holds now."""
    return [json.loads(each.value()) for each in topics.read_to_end(app.settings, app.topic(role))]


def roster_after(tables, events=(), now=1000):
    """The experiments of a configuration, with no broker."""
    roster, out = Roster(Catalog({}), capacity=100_000), Effects(now)
    roster.configure(Catalog(parse_config(tables, {}).experiments), lambda _: True, out)
    for event in events:
        roster.accept(event, out)
    return roster


def export_of(roster, path):
    """An export file from an app that is on no cluster."""
    states = [StoredExperiment.of(experiment) for experiment in roster.active.values()]
    write_backup(Backup("elsewhere", 1, 1000, states, roster.expired, []), path)
    return path


def assert_steps_grow(decisions):
    last = {}
    for decision in decisions:
        assert decision["step"] > last.get(decision["experiment"], 0), decision
        last[decision["experiment"]] = decision["step"]
    assert last
