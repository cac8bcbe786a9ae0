"""How a split experiment takes a run: as a column for each measure, summed where drawn alike."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from stream_agent.engine.events import Cause, Effects, Rejected
from stream_agent.engine.metrics.goal import OBJECTIVE, REWARD, Goal
from stream_agent.engine.metrics.values import checked_columns
from stream_agent.engine.runs import Run, column
from stream_agent.engine.split.history import log_holding
from stream_agent.engine.split.intake import Drawn, Likeness, SplitIntake
from stream_agent.engine.split.teaching import MOST_PENDING
from stream_agent.policies.weights import Moments, Trials
from stream_agent.stats.arrays import Floats

_Columns: TypeAlias = dict[str, Floats]


class SplitRuns(SplitIntake):
    def room_for_a_run(self) -> int:
        """Nor may they fill the pending trials, which would then be learned."""
        if self.join:
            return 0
        return min(super().room_for_a_run(), MOST_PENDING - 1 - len(self._pending.trials))

    def reward_run(self, run: Run, times: list[int], now: int, out: Effects) -> bool:
        spec, goal = self.spec, self.spec.goal
        if (logs := self.split.logs) and any(log_holding(logs, time, 1) for time in set(times)):
            return False
        arms: list[Any] = [each.arm for each in run]
        try:
            kinds, draws = self._draws(run, times)
            totals, columns = self._columns(run, arms)
        except (Rejected, TypeError):  # The latter for a setting in place of an arm's name.
            return False
        if is_new := self._new_in(run, now, out):
            arms, kinds, times = (list(compress(each, is_new)) for each in (arms, kinds, times))
            totals, columns = totals[is_new], {m: each[is_new] for m, each in columns.items()}
            if not arms:
                return True
        if goal:
            over = self._spend_each(goal, arms, columns, times, now)
            kinds = [kind + len(draws) * is_over for kind, is_over in zip(kinds, over, strict=True)]
            self.meters.take_values(goal, arms, columns)
        self.state.counts.note_time(min(times))
        self._count_by_arm(arms, totals, columns, out)

        counts, sums = _sums_by_kind(kinds, columns)
        for kind in dict.fromkeys(kinds):
            likeness, drawn = draws[kind % len(draws)]
            if goal:
                measures = {name: each[kind] for name, each in sums.items()}
                count, is_over = counts[kind], kind >= len(draws)
                self.meters.add(likeness[1], count, measures, max(0, self.state.step - likeness[0]))
                self._gather(Trials(likeness[1], count, 0.0, 0.0, *drawn, measures, is_over))
            else:
                count, total, squares = sums[OBJECTIVE][kind]
                self._gather(Trials(likeness[1], count, total, squares, *drawn))
            if spec.new_arms:
                self._note_draw(*likeness[1:4], now)
        return True

    def _draws(self, run: Run, times: list[int]) -> tuple[list[int], list[tuple[Likeness, Drawn]]]:
        """The ways in which they were drawn, each checked once, and which of those each had.

        Raises Rejected, also for what is valid but too unusual for a run.
        """
        numbers = [each.step or 0 for each in run]
        if 0 in numbers:
            number_at = {time: self._number_at(time) for time in set(times)}
            numbers = [step or number_at[time] for step, time in zip(numbers, times, strict=True)]
        likenesses: list[Any] = [
            (number, m.arm, m.probability, m.eligible and tuple(m.eligible), m.bucket)
            for number, m in zip(numbers, run, strict=True)
        ]
        if self.spec.context:  # Few are alike, and it would cost more to find them.
            kinds, contexts = list(range(len(run))), [each.context for each in run]
        else:
            found = {each: kind for kind, each in enumerate(dict.fromkeys(likenesses))}
            kinds = list(map(found.__getitem__, likenesses))
            likenesses, contexts = list(found), [None] * len(found)
        if max(numbers) > self.state.step or {each[1] for each in likenesses} - self.spec.arm_names:
            raise Rejected(Cause.INVALID, "they do not all name an arm and a step that has started")
        draws, step_of = [], self.steps.by_number.get
        for likeness, context in zip(likenesses, contexts, strict=True):
            step = step_of(likeness[0])
            drawn = self._drawn(likeness, context, step, step.decision if step else None)
            draws.append((likeness, drawn))
        return kinds, draws

    def _number_at(self, time: int) -> int:
        step = self.steps.in_force_at(time, self.state.step)
        return step.decision.step if step else self._step_before(time)

    def _columns(self, run: Run, arms: Sequence[str]) -> tuple[Floats, _Columns]:
        """What each adds to the counts, and to each measure. Raises Rejected."""
        spec, goal = self.spec, self.spec.goal
        columns = checked_columns(spec, run) if goal else {}
        if goal is None or (spec.objective is None and REWARD in columns):
            totals = columns[REWARD] if goal else column([each.reward for each in run])
            if not self._in_range(totals):
                raise Rejected(Cause.OUT_OF_RANGE, "not all are numbers within the range")
            return totals, columns | {OBJECTIVE: spec.reward.to_unit_column(totals)}
        known = dict.fromkeys(columns, (1, 0.0, 0.0))
        rest = {arm: self._likely_total(goal, arm, 1, known) for arm in set(arms)}
        totals = np.array([rest[arm] for arm in arms])
        for name, factor in goal.terms.items():
            totals += factor * columns.get(name, 0.0)
        if columns.keys() >= goal.terms.keys():
            columns[OBJECTIVE] = goal.sign * totals
        return totals, columns

    def _spend_each(
        self, goal: Goal, arms: list[str], columns: _Columns, times: list[int], now: int
    ) -> list[bool]:
        """In order, since a period may end or a quota run out at any of them."""
        if not goal.budgets:
            self.meters.traffic.fresh += len(arms)
            return [False] * len(arms)
        spent = {each.metric for each in goal.budgets}
        amounts = [(name, each.tolist()) for name, each in columns.items() if name in spent]
        return [
            self._spend(
                goal, arm, 1, {m: (1, each[at], 0.0) for m, each in amounts}, min(now, time)
            )
            for at, (arm, time) in enumerate(zip(arms, times, strict=True))
        ]

    def _count_by_arm(
        self, arms: list[str], totals: Floats, columns: _Columns, out: Effects
    ) -> None:
        places = defaultdict(list)
        for place, arm in enumerate(arms):
            places[arm].append(place)
        counted, listed = totals.tolist(), [(name, each.tolist()) for name, each in columns.items()]
        for arm, own in places.items():
            self._count_run(arm, [counted[place] for place in own], out)
            for name, values in listed:
                seen = [values[place] for place in own]
                self._see(arm, min(seen), max(seen), name)


def _sums_by_kind(
    kinds: list[int], columns: _Columns
) -> tuple[list[int], dict[str, list[Moments]]]:
    places, sums = np.array(kinds), {}
    counts = np.bincount(places).tolist()
    for name, each in columns.items():
        totals, squares = np.bincount(places, each), np.bincount(places, each * each)
        sums[name] = list(zip(counts, totals.tolist(), squares.tolist(), strict=True))
    return counts, sums
