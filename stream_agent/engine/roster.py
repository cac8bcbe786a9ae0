"""The experiments of one partition, as they take events and configurations."""

from collections.abc import Callable, Iterator

from stream_agent.engine.catalog import Catalog, is_pattern
from stream_agent.engine.events import (
    Cause,
    Effects,
    Incident,
    Input,
    Order,
    Rejected,
    Request,
    Reward,
)
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.members import spec_to_adopt
from stream_agent.engine.runs import Run
from stream_agent.engine.schedule import Schedule
from stream_agent.protocol.names import name_fault, quoted


class Roster(Schedule):
    """Every method that changes an experiment names it in `out.changed`.

    No fault of one experiment leaves this class as an exception, so it cannot stop the others.
    """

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

    def accept_run(self, name: str, run: Run, times: list[int], out: Effects) -> bool:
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

    def _accept_first(self, event: Input, out: Effects) -> None:
        name = event.experiment
        if fault := name_fault(name):
            raise Rejected(Cause.INVALID, f"`experiment`: {fault}")
        if is_pattern(name):
            raise Rejected(Cause.INVALID, f"{quoted(name)} is a pattern; name one experiment")
        experiment, published = self._create(name), len(out.decisions)
        self._check_room(experiment)
        try:
            experiment.start(out.now, out)
            self._apply(experiment, event, out)
        except Rejected:
            del out.decisions[published:]
            raise
        self.put(experiment)
        out.expired.pop(name, None)

    def _apply(self, experiment: Experiment, event: Input, out: Effects) -> None:
        try:
            if isinstance(event, Reward):
                experiment.take(event, out.now, out)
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
        specs = {name: spec_to_adopt(catalog, name, each.spec) for name, each in known.items()}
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
