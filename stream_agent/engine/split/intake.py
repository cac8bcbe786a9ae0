"""How results reach the policy of a split experiment. One of any arm teaches, however late.

Results gather in cells, which the policy observes when a step ends, or sooner if they grow many.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from functools import cache
from itertools import compress
from typing import Any, TypeAlias

from msgspec.structs import replace

from stream_agent.engine.events import (
    Cause,
    Decision,
    Effects,
    Outcome,
    Rejected,
    Reward,
)
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.host.lessons import Advanced, Lesson, Observed
from stream_agent.engine.orders.controls import check_arm
from stream_agent.engine.runs import Likeness, Single, grouped
from stream_agent.engine.spec import Spec, millis
from stream_agent.engine.split import allocation
from stream_agent.engine.split.features import checked_context
from stream_agent.engine.split.history import log_holding
from stream_agent.engine.split.models import RecentModels
from stream_agent.engine.split.results import Cell, News, SplitState, Sums, summed, tally_sums
from stream_agent.engine.state import Change
from stream_agent.engine.steps import Draw, Step
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import SplitPolicy

_MOST_CELLS = 2000
_MOST_CELLS_AT_REST = 48
_LATEST_TRIALS = 20
_NEWS_STEPS = 3
"""Results of older steps say too little about now to end a step early."""
_ACCEPTED = Outcome.ACCEPTED

_Behind: TypeAlias = tuple[float, Mapping[str, float], Mapping[str, float]]


class SplitIntake(Experiment):
    """The half of SplitExperiment that takes results."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cells: dict[Hashable, Cell] | None = None
        """The pending cells by what their trials share, once a reward has needed that."""
        self._models = RecentModels()
        self._has_taught = self._has_new_logs = False
        self._attach()

    def _attach(self) -> None:
        state = self.state
        state.split = self.split = state.split or SplitState(Rng(~self.learner.seed % 2**64))
        state.news = self._news = state.news or News()
        self._cells = None

    def reward(self, reward: Reward, now: int, out: Effects) -> None:
        spec, state = self.spec, self.state
        if reward.arm is not None:
            check_arm(spec, reward.arm)
        step = self._step_of(reward)
        decision = step.decision if step else self._settled_answer(reward)
        # A consumer that knows only `arm` has played that one.
        arm = reward.arm or (decision.arm if decision else None)
        sums = None if reward.discard else self._sums(reward, str(arm))
        cell = None
        if isinstance(arm, str):
            number = decision.step if decision else reward.step or self._step_before(reward.time)
            likeness = number, arm, reward.probability, reward.eligible
            cell = self._cell_for(likeness, reward.context, step, decision)

        if not self._is_new(reward, now, out):
            return
        if sums is None:
            self._discard(step, out)
            return
        if (log := log_holding(self.split.logs, reward.time, sums.trials)) and log.period:
            log.period = replace(log.period, trials=log.period.trials - sums.trials)
            self._has_new_logs = True
            self.count_duplicate(reward, out)
            return
        if cell is None:
            state.tally.late += sums.trials
            out.counts[Outcome.LATE] += sums.trials
            return
        if sums.total != reward.value:
            state.tally.clipped += sums.trials
            out.counts[Outcome.CLIPPED] += sums.trials
        state.tally.note_time(reward.time)
        state.tally.rewards += sums.trials
        state.tally.total += sums.total
        out.counts[_ACCEPTED] += sums.trials
        self._arm_tally(cell.arm).add(sums.total, sums.trials)
        self._gather(cell, sums)
        # The step in force counts every trial that arrives, or a delay could keep it from ending.
        if counted := self.current or step:
            if spec.reward.missing is not None and counted is step and not step.count:
                self._hear(step, out)
            counted.count += sums.trials
            counted.total += sums.total
            self.steps.touch(counted)
            if counted.count >= spec.step.quota:
                self._complete(counted, now, out)

    def room_for_a_run(self) -> int:
        """Rewards with a context seldom share a cell, so they gain nothing by a run."""
        return 0 if self.spec.context else super().room_for_a_run()

    def reward_run(self, run: Sequence[Single], times: list[int], now: int, out: Effects) -> bool:
        """Rewards that were drawn alike are checked once, and gathered as one sum."""
        if (logs := self.split.logs) and any(log_holding(logs, time, 1) for time in set(times)):
            return False
        numbers = [each.step or 0 for each in run]
        if 0 in numbers:
            number_at = {time: self._number_at(time) for time in set(times)}
            numbers = [step or number_at[time] for step, time in zip(numbers, times, strict=True)]
        try:
            alike, by_arm = grouped(run, numbers)
            cells = {key: self._cell_like(key) for key in alike}
        except (Rejected, TypeError):  # The latter for a setting in place of an arm's name.
            return False
        is_roomy = len(self._news.pending) + len(cells) < _MOST_CELLS
        if not (self.current and is_roomy and self._in_range(run)):
            return False
        if is_new := self._new_in(run, now, out):
            alike, by_arm = grouped(compress(run, is_new), compress(numbers, is_new))
            times = list(compress(times, is_new))
        if times:
            self.state.tally.note_time(min(times))
        self._count_run(self.current, by_arm, out)
        for key, values in alike.items():
            self._gather(cells[key], summed(values, self.spec.reward))
        return True

    def _number_at(self, time: int) -> int:
        step = self.steps.in_force_at(time, self.state.step)
        return step.decision.step if step else self._step_before(time)

    def _cell_like(self, likeness: Likeness) -> Cell:
        """Raises Rejected, also for what is valid but too unusual for a run."""
        number, arm, *_ = likeness
        if arm not in self.spec.arm_names or number > self.state.step:
            raise Rejected(Cause.INVALID, "it does not name an arm and a step that has started")
        step = self.steps.by_number.get(number)
        return self._cell_for(likeness, None, step, step.decision if step else None)

    def end_batch(self, now: int, out: Effects) -> None:
        news = self._news
        if self.current and self.spec.step.seconds and news.latest and not news.has_jumped:
            news.has_jumped = bool(self.learner.ask(self._sees_a_jump))
        news.latest = {arm: sums for arm, sums in news.latest.items() if sums[0] < _LATEST_TRIALS}
        if len(news.pending) > _MOST_CELLS_AT_REST:
            self._hand_over()

    def reconfigure(self, spec: Spec, now: int, out: Effects) -> None:
        if spec.context != self.spec.context:
            self._keep_features(
                {name for name, _ in spec.context.items() & self.spec.context.items()}
            )
        super().reconfigure(spec, now, out)

    def _keep_features(self, names: Set[str]) -> None:
        """Contexts that wait were checked against the old kinds, and may not fit the new ones."""

        def kept(context: Context | None) -> Context | None:
            return {name: value for name, value in (context or {}).items() if name in names} or None

        for cell in self._news.pending:
            cell.context = kept(cell.context)
        for step in (*self.steps, *self.steps.unheard):
            step.draw = step.draw and replace(step.draw, context=kept(step.draw.context))
        self._cells, self._models = None, RecentModels()

    def settle_answered(self, out: Effects) -> None:
        super().settle_answered(out)
        self._advance(1.0)

    def _step_of(self, reward: Reward) -> Step | None:
        """An arm that was played with no request belongs to nobody else's request."""
        if self.spec.step.on_request and reward.arm is not None and not self._names_a_step(reward):
            return None
        return super()._step_of(reward)

    def _settled_answer(self, reward: Reward) -> Decision | None:
        if reward.request_id is None or not self.spec.step.on_request:
            return None
        return self.steps.answer_to(reward.request_id)

    def _sums(self, reward: Reward, arm: str) -> Sums:
        bounds, value = self.spec.reward, reward.value
        if reward.count is not None:
            before = self.arms[arm].rewards if arm in self.arms else 0
            return tally_sums(reward, reward.count, bounds, before)
        if not bounds.min <= value <= bounds.max:
            value = self._clip(value)
        unit = bounds.to_unit(value)
        return Sums(1, value, unit, unit * unit)

    def _cell_for(
        self, likeness: Likeness, given: object, step: Step | None, decision: Decision | None
    ) -> Cell:
        """An empty cell for trials that were drawn so, in the `given` context. Raises Rejected."""
        number, arm, probability, names = likeness
        eligible = None
        if probability is not None and not 0 < probability <= 1:
            raise Rejected(
                Cause.IMPOSSIBLE,
                f"an arm that was played has a `probability` above 0 and at most 1, "
                f"not {probability:g}",
            )
        context = checked_context(self.spec.context, given)
        if names is not None:
            if arm not in names:
                raise Rejected(Cause.IMPOSSIBLE, "the arm that was played is not among `eligible`")
            eligible = self._stratum(self.spec.arm_names.intersection(names))
        if decision is None:
            return Cell(number, arm, probability, eligible, context)
        if probability is None and eligible and decision.weights:
            if not (context and self._models.was_played(decision.step)):
                probability = allocation.scaled(decision.weights, eligible)[arm] or None
        elif probability is None and decision.request_id is not None and arm == decision.arm:
            probability = decision.probability
        if step and step.draw:
            context = context or step.draw.context
            if (playable := step.draw.eligible) and arm in playable:
                eligible = tuple(each for each in playable if each in (eligible or playable))
        return Cell(number, arm, probability, eligible, context)

    def _stratum(self, eligible: Set[str] | None) -> tuple[str, ...] | None:
        return None if eligible in (None, self.spec.arm_names) else tuple(sorted(eligible or ()))

    def _step_before(self, time: int) -> int:
        """About which step was in force at a time that no open step covers."""
        oldest, seconds = self.steps.oldest(), self.spec.step.seconds
        if oldest is None or time >= oldest.decision.time:
            return self.state.step + 1
        earlier = (oldest.decision.time - time) // millis(seconds) if seconds else 0
        return oldest.decision.step - 1 - earlier

    def _gather(self, cell: Cell, sums: Sums) -> None:
        news = self._news
        if self._cells is None:
            self._cells = {_key(each): each for each in news.pending}
        if (known := self._cells.setdefault(_key(cell), cell)) is cell:
            news.pending.append(cell)
        known.count += sums.trials
        known.total += sums.unit_total
        known.squares += sums.unit_squares
        if self.spec.step.seconds and cell.step > self.state.step - _NEWS_STEPS:
            count, total = news.latest.get(cell.arm, (0, 0.0))
            news.latest[cell.arm] = count + sums.trials, total + sums.unit_total
        if len(news.pending) >= _MOST_CELLS:
            self._hand_over()

    def _sees_a_jump(self, policy: SplitPolicy[Any]) -> bool:
        """In an arm's last few trials, or in all that wait to be observed."""
        counts: defaultdict[str, int] = defaultdict(int)
        totals: defaultdict[str, float] = defaultdict(float)
        for cell in self._news.pending:
            if cell.step > self.state.step - _NEWS_STEPS:
                counts[cell.arm] += cell.count
                totals[cell.arm] += cell.total
        windows = [(arm, *sums) for arm, sums in self._news.latest.items()]
        windows += [(arm, count, totals[arm]) for arm, count in counts.items()]
        return any(policy.jumped(*window) for window in set(windows) if window[1])

    def _hand_over(self) -> None:
        """Have the policy and the gain take the pending results."""
        news, arms = self._news, self.spec.arm_names
        cells = [cell for cell in news.pending if cell.arm in arms]
        news.pending, self._cells = [], None
        if not cells:
            return
        behind = cache(self._behind)
        try:
            self._weigh(cells, behind)
        finally:
            self._give(Observed([cell.trials(behind(cell.step)[0]) for cell in cells]))

    def _weigh(self, cells: list[Cell], behind: Callable[[int], _Behind]) -> None:
        """Give each cell its probability, and add it to the gain."""
        split, baseline = self.split, self.spec.baseline_weights
        plain, modelled = self._models.sort(cells)
        for number, some in modelled.items():
            self._models.fill_in(number, some, split.traffic)
        split.traffic.fill_in(cells, self._weights_of)
        for cell in plain:
            age, proposed, expected = behind(cell.step)
            split.gain.add(cell.trials(age), baseline, proposed, expected)
        for number, some in modelled.items():
            age, _, expected = behind(number)
            for cell, proposed in self._models.pooled(number, some):
                split.gain.add(cell.trials(age), baseline, proposed, expected)

    def _weights_of(self, number: int) -> Mapping[str, float] | None:
        step = self.steps.by_number.get(number)
        return step.decision.weights if step else None

    def _behind(self, number: int) -> _Behind:
        """A step's age, the policy's own weights in it, and the rewards that it expected."""
        newest, step = self.state.newest, self.steps.by_number.get(number)
        age = float(max(0, self.state.step - number))
        if step and newest and self.spec.step.seconds:
            age = (newest.time - step.decision.time) / millis(self.spec.step.seconds)
        # What is forgotten of a step is taken from the oldest that is not.
        step = step or self.steps.oldest()
        decision = step.decision if step else newest
        proposed = (step and step.draw and step.draw.proposed) or (decision and decision.weights)
        estimates = (decision and decision.estimates) or {}
        expected = {arm: self.spec.reward.to_unit(value) for arm, value in estimates.items()}
        return age, proposed or self.spec.baseline_weights, expected

    def _advance(self, elapsed: float) -> None:
        self._hand_over()
        self._give(Advanced(elapsed))
        self.split.gain.end_step()
        self._news.latest, self._news.has_jumped = {}, False

    def _give(self, lesson: Lesson) -> None:
        self._has_taught = True
        self.learner.teach(lesson)

    def _teach(self, step: Step, missing: float | None) -> None:
        if missing is not None:
            decision, d = step.decision, step.draw or Draw()
            cell = Cell(
                decision.step, str(decision.arm), decision.probability, d.eligible, d.context
            )
            unit = self.spec.reward.to_unit(missing)
            self._gather(cell, Sums(1, missing, unit, unit * unit))
        if any(
            cell.step == step.decision.step for cell in self._news.pending[-_MOST_CELLS_AT_REST:]
        ):
            # The step's weights go with it.
            self._hand_over()

    def _forget(self) -> None:
        super()._forget()
        self.state.split, self.state.news = SplitState(self.split.rng), None
        self._attach()

    def merge(self, change: Change) -> None:
        split = change.state.split = change.state.split or self.split
        split.logs = split.logs or self.split.logs
        super().merge(change)
        self._attach()

    def take_change(self) -> Change | None:
        change, has_taught, self._has_taught = super().take_change(), self._has_taught, False
        has_new_logs, self._has_new_logs = self._has_new_logs, False
        if change is not None and not has_new_logs:
            if not has_taught and change.state.newest is None:
                change.state = replace(change.state, split=None)
            elif self.split.logs:
                change.state = replace(change.state, split=replace(self.split, logs={}))
        return change


def _key(cell: Cell) -> Hashable:
    if (context := cell.context) is None:
        return cell.step, cell.arm, cell.probability, cell.eligible
    return cell.step, cell.arm, cell.probability, cell.eligible, *context, *context.values()
