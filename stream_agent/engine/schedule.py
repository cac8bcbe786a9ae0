"""What falls due for a partition's experiments, by the clock or by the watermark."""

from collections.abc import Callable, Iterator

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects, HasTime, Incident, Outcome, Rejected, always
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.members import Members, spec_to_adopt
from stream_agent.engine.timers import Timers

_RETRY_MILLIS, _LONGEST_RETRY_MILLIS = 10_000, 300_000


class Schedule(Members):
    def __init__(self, catalog: Catalog, capacity: int) -> None:
        super().__init__(catalog, capacity)
        self.by_clock = Timers()
        self.by_watermark = Timers()
        self._to_sleep = Timers()
        """Apart, since a policy that waited behind a backlog of steps would keep its memory."""
        self._retry_at: dict[str, int] = {}
        """When to try again with each experiment that is set aside."""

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

    def settle_each(self, watermark_of: Callable[[str], int], out: Effects) -> Iterator[None]:
        """Settle by each experiment's own watermark, where those differ. It yields very often."""
        for name in list(self.active):
            time = watermark_of(name)
            while (
                (each := self.active.get(name))
                and any(
                    _is_due(at, time)
                    for at in (each.must_settle_at(), each.expires_at(), each.joins_at())
                )
                and self._guarded(each, out, self._wake, each, time, out, lambda: False)
            ):
                yield
            yield

    def rewind(self, out: Effects) -> None:
        """The clock has gone back to `out.now`."""
        self.by_clock, self.by_watermark, self._retry_at = Timers(), Timers(), {}
        self._to_sleep = Timers()
        self.standing.rewind(out.now)
        for name, experiment in (self.active | self.retired).items():
            if experiment.rewind(out.now):
                out.changed[name] = None
        for experiment in self.active.values():
            self._review(experiment, out)

    def _wake(
        self, experiment: Experiment, watermark: int, out: Effects, has_time: HasTime
    ) -> None:
        name, now = experiment.state.name, out.now
        if self.standing.orders:
            self._obey_standing(experiment, out)
        if self._retry_at and _is_due(self._retry_at.get(name), now):
            self._retry(experiment, out, has_time)
            experiment = self.active[name]
        if _is_due(experiment.joins_at(), watermark):
            out.changed[name] = None
            experiment.join_up(watermark, out, has_time)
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
            if spec := spec_to_adopt(self.catalog, name, experiment.spec):
                self._adopt(experiment, spec, out)

    def _guarded(
        self, experiment: Experiment, out: Effects, work: Callable[..., None], *arguments: object
    ) -> bool:
        """Do some of an experiment's work, and set its timers. False if it failed."""
        name = experiment.state.name
        try:
            work(*arguments)
        except Exception as error:
            out.incidents.append(Incident(name, "failed, and is tried again shortly", error))
            self.by_clock.schedule(name, "retry", out.now + _RETRY_MILLIS)
            return False
        if name in self.active:
            self._review(self.active[name], out)
        return True

    def _review(self, experiment: Experiment, out: Effects) -> None:
        """Report what has befallen its policy, and set its timers."""
        name, learner = experiment.state.name, experiment.learner
        if experiment.spec.new_arms or experiment.own_arms.gained or experiment.join:
            self._measure(experiment)
            for purpose, at in experiment.join_deadlines().items():
                if at:
                    self.by_watermark.schedule(name, purpose, at)
                else:  # Work that is under way waits for no watermark.
                    self.by_clock.schedule(name, purpose, out.now)
        if learner.error is not None:
            text = "is set aside, because its policy failed. It keeps its rewards, and is retried"
            out.incidents.append(Incident(name, text, learner.error))
            out.changed[name] = learner.error = None
        while experiment.untold:
            out.incidents.append(Incident(name, experiment.untold.pop(0), is_alarm=True))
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
        if self.standing.orders and experiment.state.obeyed < self.standing.newest:
            self.by_clock.schedule(name, "order", out.now)
        if (due := experiment.wakes_at()) is not None:
            self.by_clock.schedule(name, "wake", due)
        if experiment.spec.step.rest_when_idle:
            self._to_sleep.schedule(name, "sleep", experiment.sleeps_at())
        if (due := experiment.must_settle_at()) is not None:
            self.by_watermark.schedule(name, "settle", due)
        if experiment.spec.idle_seconds is not None:
            self.by_watermark.schedule(name, "expire", experiment.expires_at())

    def _take_out(self, name: str) -> None:
        super()._take_out(name)
        self._retry_at.pop(name, None)


def _is_due(deadline: int | None, time: int) -> bool:
    return deadline is not None and deadline <= time
