"""The experiments of one partition: which exist, which event goes to which, and what is due."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from stream_agent.engine.catalog import Catalog, is_pattern
from stream_agent.engine.events import (
    Cause,
    Effects,
    HasTime,
    Incident,
    Input,
    Order,
    Outcome,
    Rejected,
    Request,
    Reward,
    always,
)
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.kinds import new_experiment, renewed
from stream_agent.engine.orders.standing import StandingOrders
from stream_agent.engine.runs import Single
from stream_agent.engine.senders import Senders
from stream_agent.engine.spec import Spec
from stream_agent.engine.timers import Timers
from stream_agent.errors import ConfigError
from stream_agent.protocol.names import counted, name_fault, quoted

_LEAST_ROOM_BYTES = 256 * 2**20
_ROOM_BYTES_EACH = 16 * 1024
_RETRY_MILLIS, _LONGEST_RETRY_MILLIS = 10_000, 300_000


class Roster:
    """An experiment is active, retired (kept, but no longer configured) or expired (forgotten).

    Every method that changes an experiment names it in `out.changed`. No fault of one experiment
    leaves this class as an exception, so it cannot stop the others.
    """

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
        self.by_clock = Timers()
        self.by_watermark = Timers()
        self._to_sleep = Timers()
        """Apart, since a policy that waited behind a backlog of steps would keep its memory."""
        self._footprint = 0
        self._retry_at: dict[str, int] = {}
        """When to try again with each experiment that is set aside."""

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
            self._footprint += experiment.footprint

    def put_expired(self, name: str, last_step: int) -> None:
        self._take_out(name)
        self.expired[name] = last_step

    def last_step(self, name: str) -> int:
        experiment = self.find(name)
        return experiment.state.step if experiment else self.expired.get(name, 0)

    # Events

    def accept(self, event: Input, out: Effects) -> None:
        """Apply a user's event, making its experiment if need be. Raises Rejected."""
        name = event.experiment
        if (experiment := self.active.get(name)) is not None:
            if self.standing.orders:
                self._obey_standing(experiment, out)
            self._apply(experiment, event, out)
        else:
            self._accept_first(event, out)
        out.changed[name] = None

    def accept_run(self, name: str, run: Sequence[Single], times: list[int], out: Effects) -> bool:
        """Apply rewards that follow one which `accept` took. False if they must go one by one.

        Raises Rejected, for them all, only if the agent itself fails.
        """
        try:
            return self.active[name].reward_run(run, times, out.now, out)
        except Exception as error:
            raise self._fault(name, error, out) from error

    def order_all(self, order: Order, out: Effects) -> None:
        """Take an order for a pattern, which each match obeys in its next turn. Raises Rejected."""
        self.standing.add(order, out.now)
        for name in self.active:
            self.by_clock.schedule(name, "order", out.now)

    def count_repeat(self, reward: Reward, out: Effects) -> None:
        """A sender has sent this reward again."""
        if experiment := self.active.get(reward.experiment):
            experiment.count_duplicate(reward, out)
            out.changed[reward.experiment] = None

    def start(self, name: str, out: Effects) -> Experiment:
        experiment = self._create(name)
        experiment.start(out.now, out)
        self.put(experiment)
        out.changed[name] = None
        return experiment

    def expire(self, name: str, out: Effects) -> None:
        self.put_expired(name, self.last_step(name))
        out.expired.append(name)
        out.changed[name] = None

    def finish(self, watermark: int, out: Effects, has_time: HasTime = always) -> None:
        """Close a batch, and do what is due for as long as there is time, the oldest first."""
        for name in out.changed:
            if experiment := self.active.get(name):
                self._guarded(experiment, out, experiment.end_batch, out.now, out)
        self.do_what_is_due(watermark, out, has_time)

    def do_what_is_due(self, watermark: int, out: Effects, has_time: HasTime) -> None:
        while True:
            if (name := self._to_sleep.pop_due(out.now)) is not None:
                if experiment := self.active.get(name):
                    self._guarded(experiment, out, self._let_sleep, experiment, out)
                if has_time():
                    continue
            due = self.by_clock.pop_due(out.now), self.by_watermark.pop_due(watermark)
            for each in filter(None, due):
                if experiment := self.active.get(each):
                    self._guarded(experiment, out, self._wake, experiment, watermark, out, has_time)
            if due == (None, None) or not has_time():
                return

    def rewind(self, out: Effects) -> None:
        """The clock has gone back to `out.now`."""
        self.by_clock, self.by_watermark, self._retry_at = Timers(), Timers(), {}
        self._to_sleep = Timers()
        for name, experiment in (self.active | self.retired).items():
            if experiment.rewind(out.now):
                out.changed[name] = None
        for experiment in self.active.values():
            self._review(experiment, out)

    # Configuration

    def open_policies(self) -> Iterator[None]:
        """Build each policy from what is stored, those set aside too. It yields very often."""
        for experiment in list(self.active.values()):
            if not (experiment.is_quiet and experiment.learner.may_stay_asleep):
                while not experiment.learner.mend(lambda: False):
                    yield
            yield

    def configure(self, catalog: Catalog, is_home: Callable[[str], bool], out: Effects) -> None:
        for _ in self.configuring(catalog, is_home, out):
            pass

    def configuring(
        self, catalog: Catalog, is_home: Callable[[str], bool], out: Effects
    ) -> Iterator[None]:
        """Move to another configuration. Yields after each experiment.

        Raises ConfigError, with nothing changed, if it would make what was learned meaningless.
        """
        known = self.active | self.retired
        specs = {name: _spec_to_adopt(catalog, name, each.spec) for name, each in known.items()}
        self.catalog = catalog
        for name, experiment in known.items():
            spec = specs[name]
            if experiment.state.retired != (spec is None):
                experiment.state.retired = spec is None
                self.put(experiment)
                out.changed[name] = None
            if spec is not None:
                self._adopt(experiment, spec, out)
            yield
        for name in catalog.fixed:
            if name not in self.active and is_home(name):
                self.start(name, out)
                yield
        for experiment in self.active.values():
            self._review(experiment, out)
            yield

    def _adopt(self, experiment: Experiment, spec: Spec, out: Effects) -> None:
        earlier = experiment.spec
        # A worker that still has the old file must not undo a new revision.
        if spec == earlier or spec.revision < earlier.revision:
            return
        # The lessons that wait for a policy that is set aside are about the arms that it had.
        same_revision = spec.revision == earlier.revision
        if same_revision and not spec.offers_the_same(earlier) and experiment.policy is None:
            return
        self._take_out(experiment.state.name)
        if same_revision:
            experiment.reconfigure(spec, out.now, out)
        else:
            experiment = renewed(spec, experiment.remains())
            experiment.fit(out.now, out)
        self.put(experiment)
        out.changed[experiment.state.name] = None

    # One experiment

    def _apply(self, experiment: Experiment, event: Input, out: Effects) -> None:
        try:
            if isinstance(event, Reward):
                experiment.reward(event, out.now, out)
            elif isinstance(event, Request):
                experiment.request(event, out.now, out)
            else:
                experiment.obey(event, out.now, out)
        except Rejected:
            raise
        except Exception as error:
            raise self._fault(event.experiment, error, out) from error

    def _fault(self, name: str, error: Exception, out: Effects) -> Rejected:
        if name in self.active:
            out.changed[name] = None
        if not any(incident.experiment == name for incident in out.incidents):
            out.incidents.append(Incident(name, "failed on a record, which is rejected", error))
        return Rejected(Cause.FAULT, f"the agent failed on it: {quoted(error)}")

    def _wake(
        self, experiment: Experiment, watermark: int, out: Effects, has_time: HasTime
    ) -> None:
        name, now = experiment.state.name, out.now
        self._obey_standing(experiment, out)
        if _is_due(self._retry_at.get(name), now):
            self._retry(experiment, out, has_time)
            experiment = self.active[name]
        if _is_due(experiment.expires_at(), watermark):
            self.expire(name, out)
        elif _is_due(experiment.wakes_at(), now) or _is_due(experiment.must_settle_at(), watermark):
            out.changed[name] = None
            experiment.tick(now, watermark, out, has_time)

    def _let_sleep(self, experiment: Experiment, out: Effects) -> None:
        if _is_due(experiment.sleeps_at(), out.now) and experiment.learner.sleep():
            out.changed[experiment.state.name] = None

    def _obey_standing(self, experiment: Experiment, out: Effects) -> None:
        state = experiment.state
        if state.obeyed >= self.standing.newest:
            return
        for standing in self.standing.after(state.obeyed, state.name):
            out.changed[state.name] = None
            try:
                experiment.obey(standing.order, out.now, out, standing.since)
            except Rejected as refusal:
                text = f"refuses to {standing.order.action} as {standing.order.experiment!r} does"
                out.incidents.append(Incident(state.name, f"{text}: {refusal}"))
        state.obeyed = self.standing.newest

    def _retry(self, experiment: Experiment, out: Effects, has_time: HasTime) -> None:
        name, learner = experiment.state.name, experiment.learner
        was_set_aside = learner.fault is not None
        if not learner.mend(has_time):
            return
        del self._retry_at[name]
        if was_set_aside and learner.fault is None:
            out.incidents.append(Incident(name, "goes on: its policy has caught up"))
            out.changed[name] = None
            if spec := _spec_to_adopt(self.catalog, name, experiment.spec):
                self._adopt(experiment, spec, out)

    def _guarded(
        self, experiment: Experiment, out: Effects, work: Callable[..., None], *arguments: object
    ) -> None:
        """Do some of an experiment's work, and set its timers."""
        name = experiment.state.name
        try:
            work(*arguments)
        except Exception as error:
            out.incidents.append(Incident(name, "failed, and is tried again shortly", error))
            self.by_clock.schedule(name, "retry", out.now + _RETRY_MILLIS)
        else:
            if name in self.active:
                self._review(self.active[name], out)

    def _review(self, experiment: Experiment, out: Effects) -> None:
        """Report what has befallen its policy, and set its timers."""
        name, learner = experiment.state.name, experiment.learner
        if learner.error is not None:
            text = "is set aside, because its policy failed. It keeps its rewards, and is retried"
            out.incidents.append(Incident(name, text, learner.error))
            out.changed[name] = learner.error = None
        if learner.differed:
            text = (
                f"would not make {learner.differed} of its published choices again. They stand, "
                "and their rewards go to the arms that were played"
            )
            out.incidents.append(Incident(name, text))
            out.counts[Outcome.DIFFERED] += learner.differed
            out.changed[name], learner.differed = None, 0
        if learner.fault is not None:
            # Ever more seldom, since a policy that hangs holds the others up each time.
            pause = min(_LONGEST_RETRY_MILLIS, _RETRY_MILLIS * max(1, learner.failures))
            retry_at = self._retry_at.setdefault(name, out.now + pause)
            self.by_clock.schedule(name, "retry", retry_at)
        if experiment.state.obeyed < self.standing.newest:
            self.by_clock.schedule(name, "order", out.now)
        if (due := experiment.wakes_at()) is not None:
            self.by_clock.schedule(name, "wake", due)
        if experiment.spec.step.rest_when_idle:
            self._to_sleep.schedule(name, "sleep", experiment.sleeps_at())
        if (due := experiment.must_settle_at()) is not None:
            self.by_watermark.schedule(name, "settle", due)
        if experiment.spec.idle_seconds is not None:
            self.by_watermark.schedule(name, "expire", experiment.expires_at())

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
                state.controls.obey(spec, standing.order, standing.since)
        return experiment

    def _accept_first(self, event: Input, out: Effects) -> None:
        name = event.experiment
        if fault := name_fault(name):
            raise Rejected(Cause.INVALID, f"`experiment`: {fault}")
        if is_pattern(name):
            raise Rejected(Cause.INVALID, f"{quoted(name)} is a pattern; name one experiment")
        experiment, published = self._create(name), len(out.decisions)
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
        try:
            experiment.start(out.now, out)
            self._apply(experiment, event, out)
        except Rejected:
            del out.decisions[published:]
            raise
        self.put(experiment)

    def _take_out(self, name: str) -> None:
        if experiment := self.active.pop(name, None):
            self._footprint -= experiment.footprint
        self.retired.pop(name, None)
        self.expired.pop(name, None)
        self._retry_at.pop(name, None)


def _spec_to_adopt(catalog: Catalog, name: str, earlier: Spec) -> Spec | None:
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


def _is_due(deadline: int | None, time: int) -> bool:
    return deadline is not None and deadline <= time
