"""How a split experiment's trials reach its policy and its evidence.

They are observed when a step ends, or sooner if they grow many or their step is about to close.
"""

from collections import defaultdict
from collections.abc import Mapping, Set
from functools import cache
from itertools import chain, starmap
from typing import Any

from msgspec.structs import replace

from stream_agent.engine.events import Effects
from stream_agent.engine.host.lessons import Advanced
from stream_agent.engine.metrics.goal import OBJECTIVE
from stream_agent.engine.spec import Spec
from stream_agent.engine.split import timeline
from stream_agent.engine.split.metering import Metering
from stream_agent.engine.split.models import RecentModels
from stream_agent.engine.split.pending import Pending, without_buckets
from stream_agent.engine.split.state import SplitState
from stream_agent.engine.state import Change, Image
from stream_agent.engine.steps import Draw, Step
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import Trials

MOST_PENDING = 2000
_MOST_PENDING_AT_REST = 48
_RECENT_STEPS = 3
"""Results of older steps say too little about now to end a step early."""


class SplitTeaching(Metering):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._has_new_logs = False
        self._new_readings: list[timeline.Reading] = []
        self._attach()

    def end_batch(self, now: int, out: Effects) -> None:
        pending = self._pending
        if pending.latest:
            windows = pending.take_windows(self.state.step - _RECENT_STEPS)
            windows = [each for each in windows if each[0] in self.spec.arm_names]
            if self.current and self.spec.step.seconds and not pending.has_jumped:
                pending.has_jumped = bool(
                    self.learner.ask(lambda policy: any(starmap(policy.jumped, windows)))
                )
        if self.current and self.spec.step.seconds and self._is_off_pace(self.current, now):
            pending.has_jumped = True
        if len(pending.trials) > _MOST_PENDING_AT_REST:
            self._hand_over()

    def reconfigure(self, spec: Spec, now: int, out: Effects) -> None:
        if self.spec.goal or spec.goal:
            self._hand_over()  # Their measures may not be those of the new table.
        if spec.context != self.spec.context:
            shared = spec.context.items() & self.spec.context.items()
            self._keep_features({name for name, _ in shared})
        super().reconfigure(spec, now, out)

    def settle_answered(self, out: Effects) -> None:
        super().settle_answered(out)
        self._advance(1.0)

    def rewind(self, now: int) -> bool:
        if not super().rewind(now):
            return False
        split = self.split
        split.timeline = [each for each in split.timeline if each[0] <= now]
        split.losses.rewind(now / 1000)
        for evidence in split.all_evidence:
            evidence.rewind(now / 1000, split.losses.began)
        for log in split.logs.values():
            if log.period and log.period.until >= now:
                log.period = replace(log.period, since=min(now, log.period.since), until=now - 1)
        if self.state.meters:
            self.state.meters.rewind(self.spec.budgets, now)
        return True

    def merge(self, change: Change) -> None:
        if (new := change.state.split) is not None:
            new.evidence = self.split.evidence.merged(new.evidence)
            for name in new.metrics.keys() & self.split.metrics.keys():
                new.metrics[name] = self.split.metrics[name].merged(new.metrics[name])
            readings, new.timeline = new.timeline, self.split.timeline
            for reading in readings:
                timeline.add(new.timeline, *reading)
        split = change.state.split = change.state.split or self.split
        split.logs, split.rng = split.logs or self.split.logs, change.rng or split.rng
        super().merge(change)
        self._attach()

    def take_change(self) -> Change | None:
        split = self.split
        self._is_restated |= any(each.is_reshaped for each in split.all_evidence)
        if (change := super().take_change()) is not None:
            if self._has_weighed or self._has_new_logs:
                logs = split.logs if self._has_new_logs else {}
                metrics = {name: each.take_change() for name, each in split.metrics.items()}
                change.state.split = replace(
                    split, logs=logs, evidence=split.evidence.take_change(), metrics=metrics
                )
                change.state.split.timeline = self._new_readings
            else:
                change.state.split, change.rng = None, split.rng
        self._has_weighed, self._has_new_logs, self._new_readings = False, False, []
        return change

    def take_image(self, *, with_join: bool = True) -> Image:
        for evidence in self.split.all_evidence:
            evidence.take_change()
            evidence.is_reshaped = False
        self._new_readings = []
        return super().take_image(with_join=with_join)

    def _attach(self) -> None:
        state = self.state
        state.split = self.split = state.split or SplitState(Rng(~self.learner.seed % 2**64))
        state.pending = self._pending = state.pending or Pending()
        self._fit_meters()

    def _keep_features(self, names: Set[str]) -> None:
        """Contexts that wait were checked against the old kinds, and may not fit the new ones."""

        def kept(context: Context | None) -> Context | None:
            return {name: value for name, value in (context or {}).items() if name in names} or None

        for each in self._pending.take():
            self._pending.add(replace(each, context=kept(each.context)), is_recent=False)
        for step in (*self.steps, *self.steps.unheard):
            step.draw = step.draw and replace(step.draw, context=kept(step.draw.context))
        self._models = RecentModels()

    def _gather(self, trials: Trials) -> None:
        if not trials.count:
            self._note_lateness(trials)
        is_timed = self.spec.step.seconds is not None
        self._pending.add(trials, is_timed and trials.step > self.state.step - _RECENT_STEPS)
        if len(self._pending.trials) >= MOST_PENDING:
            self._hand_over()

    def _teach(self, step: Step, missing: float | None) -> None:
        decision = step.decision
        if missing is not None:
            unit, draw = self.spec.reward.to_unit(missing), step.draw or Draw()
            drawn = decision.probability, 0.0, draw.eligible, draw.context, decision.step
            self._see(str(decision.arm), unit, unit)
            measures = {OBJECTIVE: (1, unit, unit * unit)} if self.spec.goal else None
            self._gather(Trials(str(decision.arm), 1, unit, unit * unit, *drawn, None, measures))
        for each in self._pending.trials[-_MOST_PENDING_AT_REST:]:
            if each.step == decision.step:
                # The step's weights go with it.
                self._hand_over()
                break

    def _advance(self, elapsed: float) -> None:
        pending = self._pending
        if pending.trials:
            self._hand_over()
        self.learner.teach(Advanced(elapsed))
        if (step := self.steps.by_number.get(self.state.step)) and step.count > self.split.busiest:
            self.split.busiest, self._has_weighed = step.count, True
        pending.latest, pending.has_jumped = {}, False

    def _hand_over(self) -> None:
        self._learn(self._pending.take())

    def _learn(self, taken: list[Trials]) -> Mapping[int, list[Trials]]:
        """Give trials their ages and probabilities, and have them learned. Returns them by step."""
        arms, by_step = self.spec.arm_names, defaultdict(list)
        is_complete = True
        for each in taken:
            if each.arm in arms:
                by_step[each.step].append(each)
                is_complete &= each.probability is not None
        if not by_step:
            return by_step
        self._has_weighed = True
        self._take_reading()
        for number, trials in by_step.items():
            if age := self._age(number):
                trials[:] = [replace(each, age=age) for each in trials]
        made_up: list[Trials] = []
        try:
            unstated: set[int] = set()
            if not is_complete:
                unstated = {
                    n for n, some in by_step.items() if not all(t.probability for t in some)
                }
                self._fill_in(by_step)
            for number, trials in by_step.items():
                if number in unstated:
                    trials = self._by_their_shares(trials)
                made_up += self._weigh(number, trials, is_stated=number not in unstated)
            self._judge_losses()
        finally:
            came = without_buckets(list(chain.from_iterable(by_step.values())))
            self._observe(came + made_up)
        return by_step

    def _take_reading(self) -> None:
        readings, now = self.split.timeline, self.state.rewarded_at or 0
        if timeline.is_due(readings, now):
            counts = {arm: (each.rewards, each.total) for arm, each in self.arms.items()}
            timeline.add(readings, now, counts)
            self._new_readings.append(readings[-1])

    def _by_their_shares(self, trials: list[Trials]) -> list[Trials]:
        """For the evidence, which needs a probability for each."""
        recent = self.split.adherence.recent
        return [t if t.probability else replace(t, probability=recent.of(t)) for t in trials]

    def _age(self, number: int) -> float:
        newest, step = self.state.newest, self.steps.by_number.get(number)
        if step and newest and (length := self.spec.step.length):
            return (newest.time - step.decision.time) / length
        return float(max(0, self.state.step - number))

    def _fill_in(self, by_step: Mapping[int, list[Trials]]) -> None:
        """Give a probability to the trials that have none, if their step is still open."""
        adherence, unknown, closed = self.split.adherence, {}, []
        for number, trials in by_step.items():
            if models := self._models.of(number):
                models.fill_in(trials, adherence)
            step, some = self.steps.by_number.get(number), [t for t in trials if not t.probability]
            if some and step and step.decision.weights:
                unknown[number] = step.decision.weights, some
            else:
                closed += some
        adherence.recent.count(closed)
        follows = adherence.follows_weights(list(unknown.values()))
        real_shares = cache(adherence.recent.shares)
        for number, (weights, _) in unknown.items():
            for place, each in enumerate(trials := by_step[number]):
                if each.probability is None:
                    shares = weights if follows else real_shares(each.eligible)
                    trials[place] = replace(each, probability=shares.get(each.arm) or None)

    def _forget(self) -> None:
        super()._forget()
        self._replace_alarms([])
        self.state.split, self.state.pending = SplitState(self.split.rng), None
        self._attach()
