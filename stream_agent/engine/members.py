"""Which experiments a partition has, and under which spec."""

from contextlib import suppress

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Cause, Effects, Incident, Rejected
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.kinds import new_experiment, renewed
from stream_agent.engine.orders.standing import StandingOrders
from stream_agent.engine.senders import Senders
from stream_agent.engine.spec import Spec
from stream_agent.errors import ConfigError
from stream_agent.protocol.names import counted, quoted

_LEAST_ROOM_BYTES = 256 * 2**20
_ROOM_BYTES_EACH = 16 * 1024


class Members:
    """An experiment is active, retired (kept, but no longer configured) or expired (forgotten)."""

    def __init__(self, catalog: Catalog, capacity: int) -> None:
        self.catalog = catalog
        self.limit(capacity, None)
        self.active: dict[str, Experiment] = {}
        self.retired: dict[str, Experiment] = {}
        self.expired: dict[str, int] = {}
        """The last step of each, so that one that comes back does not reuse a number."""
        self.step_floor = 0
        """No new experiment uses a step up to this one, which a crash may have lost unstored."""
        self.senders = Senders()
        self.standing = StandingOrders()
        self._footprint = self._open_trials = 0
        self._trials_of: dict[str, int] = {}
        self._footprints: dict[str, int] = {}

    def limit(self, capacity: int, megabytes: int | None) -> None:
        """Cap the number of active experiments, and the sum of their footprints."""
        self.capacity = capacity
        default = max(_LEAST_ROOM_BYTES, _ROOM_BYTES_EACH * capacity)
        self._room = default if megabytes is None else megabytes * 2**20

    def most_experiments(self) -> int:
        """How many fit, if new ones are of the same size as those that it has."""
        fitting = self._room * len(self.active) // self._footprint if self.active else self.capacity
        return min(self.capacity, fitting)

    def find(self, name: str) -> Experiment | None:
        return self.active.get(name) or self.retired.get(name)

    def put(self, experiment: Experiment) -> None:
        """Take in an experiment, in place of any of its name."""
        name = experiment.state.name
        self._take_out(name)
        if experiment.state.retired:
            self.retired[name] = experiment
        else:
            self.active[name] = experiment
            self._measure(experiment)

    def put_expired(self, name: str, last_step: int) -> None:
        self._take_out(name)
        self.expired[name] = last_step

    def last_step(self, name: str) -> int:
        experiment = self.find(name)
        return experiment.state.step if experiment else self.expired.get(name, 0)

    def start(self, name: str, out: Effects) -> Experiment:
        experiment = self._create(name)
        experiment.start(out.now, out)
        self.put(experiment)
        out.changed[name] = None
        return experiment

    def expire(self, name: str, out: Effects) -> None:
        self.put_expired(name, self.last_step(name))
        out.expired[name] = out.changed[name] = None

    def _create(self, name: str) -> Experiment:
        spec = None if name in self.retired else self.catalog.spec_for(name)
        if spec is None:
            why = "is retired" if name in self.retired else "is not configured"
            raise Rejected(Cause.UNKNOWN_EXPERIMENT, f"the experiment {quoted(name)} {why}")
        experiment = new_experiment(name, spec)
        state = experiment.state
        state.step = max(self.expired.get(name, 0), self.step_floor)
        state.obeyed = self.standing.newest
        for standing in self.standing.after(0, name):
            with suppress(Rejected):
                experiment.note_order(standing.order, standing.since)
        return experiment

    def _check_room(self, experiment: Experiment) -> None:
        name = experiment.state.name
        if len(self.active) >= self.capacity:
            raise Rejected(
                Cause.TOO_MANY_EXPERIMENTS,
                f"{quoted(name)} would be one more than limits.experiments = {self.capacity}",
            )
        if self._footprint + experiment.footprint > self._room:
            raise Rejected(
                Cause.TOO_MANY_EXPERIMENTS,
                f"{quoted(name)} would take its partition's "
                f"{counted(len(self.active), 'experiment')} past "
                f"limits.megabytes = {self._room >> 20}",
            )

    def _adopt(self, experiment: Experiment, spec: Spec, out: Effects) -> None:
        earlier = experiment.spec
        own_arms, spec = experiment.own_arms.under(spec)
        if (spec, own_arms) == (earlier, experiment.own_arms):
            return
        # A worker that still has the old file must not undo a new revision.
        if spec.revision < earlier.revision:
            text = (
                f"keeps its stored revision {earlier.revision}, and ignores the table of revision "
                f"{spec.revision}. To start afresh, set revision = {earlier.revision + 1}"
            )
            out.incidents.append(Incident(experiment.state.name, text))
            return
        # The lessons that wait for a policy that is set aside are about the arms that it had.
        same_revision = spec.revision == earlier.revision
        if same_revision and not spec.offers_the_same(earlier) and experiment.policy is None:
            return
        self._take_out(experiment.state.name)
        experiment.own_arms = own_arms
        if same_revision:
            experiment.reconfigure(spec, out.now, out)
        else:
            text = f"starts afresh: revision {spec.revision} replaces the stored {earlier.revision}"
            out.incidents.append(Incident(experiment.state.name, text))
            experiment = renewed(spec, experiment.remains(spec))
            experiment.fit(out.now, out)
        self.put(experiment)
        out.changed[experiment.state.name] = None

    def _measure(self, experiment: Experiment) -> None:
        """An active experiment's footprint changes with its arms, and its trials come and go."""
        name, size = experiment.state.name, experiment.footprint
        self._footprint += size - self._footprints.get(name, 0)
        self._footprints[name] = size
        experiment.is_crowded = self._footprint > self._room
        if experiment.join:
            experiment.trials_elsewhere = self._open_trials - self._trials_of.get(name, 0)
            self._trials_of[name] = len(experiment.join.trials)
            self._open_trials = experiment.trials_elsewhere + self._trials_of[name]

    def _take_out(self, name: str) -> None:
        self.active.pop(name, None)
        self._footprint -= self._footprints.pop(name, 0)
        self._open_trials -= self._trials_of.pop(name, 0)
        self.retired.pop(name, None)
        self.expired.pop(name, None)


def spec_to_adopt(catalog: Catalog, name: str, earlier: Spec) -> Spec | None:
    """The spec that a known experiment is to run under, or None to retire it."""
    spec = catalog.spec_for(name)
    if spec is None or spec == earlier or spec.revision != earlier.revision:
        return spec
    try:
        spec = spec.continuing(earlier)
    except ValueError as error:
        fault = f"it keeps the policy {earlier.policy_name} that it was stored with, and {error}"
    else:
        if (key := spec.conflict(earlier)) is None:
            return spec
        fault = f"`{key}` has changed, so what was learned would no longer apply"
    if catalog.own_spec_for(name) is None:
        return None
    raise ConfigError(
        f"experiment {name!r}: {fault}. Change it back, or set revision = {spec.revision + 1} in "
        "the experiment's table to start it afresh"
    )
