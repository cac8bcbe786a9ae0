"""The experiments of one partition: which exist, which event goes to which, and what is due."""

from collections.abc import Callable, Iterable

from stream_agent.engine.catalog import Catalog, is_pattern
from stream_agent.engine.events import (
    Cause,
    Command,
    Effects,
    Event,
    Expire,
    Input,
    Rejected,
    Request,
    Reward,
    Start,
    Tick,
    quoted,
)
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.spec import name_fault
from stream_agent.engine.state import ExperimentState
from stream_agent.engine.timers import Timers
from stream_agent.errors import ConfigError


class Roster:
    """An experiment is active, retired (kept, but no longer configured) or expired (forgotten).

    `apply` alone changes an experiment between two configurations, so applying the same events at
    the same times rebuilds the same roster.
    """

    def __init__(self, catalog: Catalog, capacity: int) -> None:
        self.catalog = catalog
        self.capacity = capacity
        self.active: dict[str, Experiment] = {}
        self.retired: dict[str, Experiment] = {}
        self.expired: dict[str, int] = {}
        """The last step of each, so that one that comes back does not reuse a number."""
        self.by_clock = Timers()
        self.by_watermark = Timers()

    def add(self, state: ExperimentState) -> None:
        """Take in a stored experiment."""
        configured = self.catalog.spec_for(state.name)
        if configured == state.spec:
            state.spec = configured  # One copy serves all the experiments of a pattern.
        (self.active if configured else self.retired)[state.name] = Experiment(state)

    def accept(self, event: Input, now: int, out: Effects, log: list[Event]) -> None:
        """Apply a user's event, making its experiment if need be, and log what was applied."""
        if event.experiment in self.active:
            self.apply(event, now, out)
            log.append(event)
        else:
            self._accept_first(event, now, out, log)

    def apply(self, event: Event, now: int, out: Effects) -> None:
        name = event.experiment
        match event:
            case Reward():
                self.active[name].reward(event, now, out)
            case Request():
                self.active[name].request(event, now, out)
            case Tick():
                self.active[name].tick(now, event.watermark, out)
            case Command():
                self.active[name].command(event, now, out)
            case Start():
                self._start(name, now, out)
            case Expire():
                self.expired[name] = self.active.pop(name).state.step

    def run_timers(self, now: int, watermark: int, out: Effects) -> list[Event]:
        """Apply and return a Tick or an Expire for each experiment that is due."""
        applied: list[Event] = []
        names = dict.fromkeys(self.by_clock.pop_due(now) + self.by_watermark.pop_due(watermark))
        for name in names:
            if (experiment := self.active.get(name)) is None:
                continue
            event: Event
            if _due(experiment.expires_at(), watermark):
                event = Expire(name)
            elif _due(experiment.wakes_at(), now) or _due(experiment.settles_at(), watermark):
                event = Tick(name, watermark)
            else:
                continue
            self.apply(event, now, out)
            applied.append(event)
        self.schedule(names)
        return applied

    def schedule(self, names: Iterable[str]) -> None:
        """Set the timers of experiments that have changed."""
        for name in names:
            if experiment := self.active.get(name):
                self.by_clock.schedule(name, "wake", experiment.wakes_at())
                self.by_watermark.schedule(name, "settle", experiment.settles_at())
                self.by_watermark.schedule(name, "expire", experiment.expires_at())

    def configure(
        self, catalog: Catalog, is_home: Callable[[str], bool], now: int, out: Effects
    ) -> list[str]:
        """Move to another configuration, and return the names of the experiments that changed.

        Raises ConfigError, with nothing changed, if it would make what was learned meaningless.
        """
        known = self.active | self.retired
        specs = {name: catalog.spec_for(name) for name in known}
        differing = {
            name: spec for name, spec in specs.items() if spec and spec != known[name].spec
        }
        for name, spec in differing.items():
            earlier = known[name].spec
            if spec.revision == earlier.revision and (key := spec.conflict(earlier)):
                raise ConfigError(
                    f"experiment {name!r}: `{key}` has changed, so what was learned would no "
                    f"longer apply. Change it back, or set revision = {spec.revision + 1} in the "
                    "experiment's table to start it afresh"
                )
        self.catalog = catalog
        self.active = {name: known[name] for name, spec in specs.items() if spec}
        self.retired = {name: known[name] for name, spec in specs.items() if not spec}
        changed = []
        for name, spec in differing.items():
            # A worker that still has the old file must not undo a new revision.
            if spec.revision >= known[name].spec.revision:
                known[name].reconfigure(spec, now, out)
                changed.append(name)
        for name in catalog.fixed:
            if name not in self.active and is_home(name):
                self._start(name, now, out)
                changed.append(name)
        self.schedule(self.active)
        return changed

    def _start(self, name: str, now: int, out: Effects) -> None:
        spec = self.catalog.spec_for(name)
        if spec is None:
            state = "is retired" if name in self.retired else "is not configured"
            raise Rejected(Cause.UNKNOWN_EXPERIMENT, f"the experiment {quoted(name)} {state}")
        experiment = Experiment(ExperimentState(name, spec, self.expired.pop(name, 0)))
        experiment.start(now, out)
        self.active[name] = experiment

    def _accept_first(self, event: Input, now: int, out: Effects, log: list[Event]) -> None:
        name = event.experiment
        if fault := name_fault(name):
            raise Rejected(Cause.INVALID, f"`experiment`: {fault}")
        if is_pattern(name):
            raise Rejected(Cause.INVALID, f"{quoted(name)} is a pattern; name one experiment")
        if len(self.active) >= self.capacity and self.catalog.spec_for(name):
            raise Rejected(
                Cause.TOO_MANY_EXPERIMENTS,
                f"{quoted(name)} would be one more than limits.experiments = {self.capacity}",
            )
        last_step, published = self.expired.get(name), len(out.decisions)
        self._start(name, now, out)
        try:
            self.apply(event, now, out)
        except Rejected:
            del self.active[name], out.decisions[published:]
            if last_step is not None:
                self.expired[name] = last_step
            raise
        log += Start(name), event


def _due(deadline: int | None, time: int) -> bool:
    return deadline is not None and deadline <= time
