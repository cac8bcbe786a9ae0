"""How a split experiment takes a run: as a column for each measure, summed where drawn alike."""

from collections import defaultdict
from itertools import compress, count, pairwise
from typing import Any, TypeAlias

import numpy as np

from stream_agent.engine.events import Cause, Effects, Rejected
from stream_agent.engine.metrics.goal import OBJECTIVE, REWARD, Goal
from stream_agent.engine.metrics.values import checked_columns
from stream_agent.engine.runs import Run, column
from stream_agent.engine.split.features import checked_contexts
from stream_agent.engine.split.history import log_holding
from stream_agent.engine.split.intake import Drawn, SplitIntake
from stream_agent.engine.split.teaching import MOST_PENDING
from stream_agent.policies.weights import Trials
from stream_agent.stats.arrays import Floats, Ints

_Columns: TypeAlias = dict[str, Floats]
_Draw: TypeAlias = tuple[str, Drawn, bool]
"""An arm, how it was drawn, and whether that was an earlier draw."""


class SplitRuns(SplitIntake):
    def room_for_a_run(self) -> int:
        """Nor may they fill the pending trials, which would then be learned."""
        return min(super().room_for_a_run(), MOST_PENDING - 1 - len(self._pending.trials))

    def reward_run(self, run: Run, times: list[int], now: int, out: Effects) -> bool:
        spec, goal = self.spec, self.spec.goal
        if (logs := self.split.logs) and any(log_holding(logs, time, 1) for time in set(times)):
            return False
        try:
            kinds, draws = self._draws(run, times)
            totals, columns = self._columns(run)
        except (Rejected, TypeError):  # The latter for a setting in place of an arm's name.
            return False
        if is_new := self._new_in(run, now, out):
            run, times = list(compress(run, is_new)), list(compress(times, is_new))
            kinds, totals = kinds[is_new], totals[is_new]
            columns = {name: each[is_new] for name, each in columns.items()}
            if not run:
                return True
        self.state.counts.note_time(min(times))
        is_over = self._meter_run(goal, run, times, columns, now) if goal else False
        self._count_by_arm([each[0] for each in draws], kinds, totals, columns, out)
        self._gather_by_kind(draws, kinds + len(draws) * is_over, columns)
        if spec.new_arms:
            offers = [(str(m.arm), m.probability and 1.0, tuple(m.eligible or ())) for m in run]
            for offer in dict.fromkeys(offers):
                self._note_draw(*offer, now)
        return True

    def _draws(self, run: Run, times: list[int]) -> tuple[Ints, list[_Draw]]:
        """The ways in which they were drawn, each checked once, and which of those each had.

        Raises Rejected, also for what is valid but too unusual for a run.
        """
        numbers = [each.step or 0 for each in run]
        if 0 in numbers:
            number_at = {time: self._number_at(time) for time in set(times)}
            numbers = [step or number_at[time] for step, time in zip(numbers, times, strict=True)]
        ways: Any = (
            (n, m.arm, m.probability, m.eligible and tuple(m.eligible), m.bucket, m.kept is True)
            for n, m in zip(numbers, run, strict=True)
        )
        if self.spec.context:  # Few are alike, and it would cost more to find them.
            kinds = np.arange(len(run))
            contexts = checked_contexts(self.spec.context, [each.context for each in run])
        else:
            found: defaultdict[Any, int] = defaultdict(count().__next__)
            kinds = np.fromiter(map(found.__getitem__, ways), np.intp, len(run))
            ways, contexts = found, [None] * len(found)
        draws, step_of, arms = [], self.steps.by_number.get, self.spec.arm_names
        for way, context in zip(ways, contexts, strict=True):
            if way[0] > self.state.step or way[1] not in arms:
                raise Rejected(Cause.INVALID, "it does not name an arm and a step that has started")
            step = step_of(way[0])
            drawn = self._drawn(way[:5], context, step, step.decision if step else None)
            draws.append((way[1], drawn, way[5]))
        return kinds, draws

    def _number_at(self, time: int) -> int:
        step = self.steps.in_force_at(time, self.state.step)
        return step.decision.step if step else self._step_before(time)

    def _columns(self, run: Run) -> tuple[Floats, _Columns]:
        """What each adds to the counts, and to each measure. Raises Rejected."""
        spec, goal = self.spec, self.spec.goal
        columns = checked_columns(spec, run) if goal else {}
        if goal is None or (spec.objective is None and REWARD in columns):
            totals = columns[REWARD] if goal else column([each.reward for each in run])
            if not self._in_range(totals):
                raise Rejected(Cause.OUT_OF_RANGE, "not all are numbers within the range")
            return totals, columns | {OBJECTIVE: spec.reward.to_unit_column(totals)}
        known, arms = dict.fromkeys(columns, (1, 0.0, 0.0)), [str(each.arm) for each in run]
        rest = {arm: self._likely_total(goal, arm, 1, known) for arm in set(arms)}
        totals = np.array([rest[arm] for arm in arms])
        for name, factor in goal.terms.items():
            totals += factor * columns.get(name, 0.0)
        if columns.keys() >= goal.terms.keys():
            columns[OBJECTIVE] = goal.sign * totals
        return totals, columns

    def _meter_run(
        self, goal: Goal, run: Run, times: list[int], columns: _Columns, now: int
    ) -> Ints | bool:
        """Says for each whether its arm's quota was all but used up."""
        arms = [str(each.arm) for each in run]
        self.meters.take_values(goal, arms, columns)
        if not goal.budgets:
            self.meters.traffic.fresh += len(arms)
            return False
        spent = {each.metric for each in goal.budgets}
        amounts = [(name, each.tolist()) for name, each in columns.items() if name in spent]
        # In order, since a period may end or a quota run out at any of them.
        is_over = [
            self._spend(goal, arm, 1, {m: (1, v[at], 0.0) for m, v in amounts}, min(now, time))
            for at, (arm, time) in enumerate(zip(arms, times, strict=True))
        ]
        return np.array(is_over, np.intp)

    def _count_by_arm(
        self, arms: list[str], kinds: Ints, totals: Floats, columns: _Columns, out: Effects
    ) -> None:
        """`arms` has that of each kind."""
        numbers = {arm: number for number, arm in enumerate(dict.fromkeys(arms))}
        played = np.array(list(map(numbers.__getitem__, arms)), np.uint16)[kinds]
        order, counts = played.argsort(kind="stable"), np.bincount(played)
        heard, starts = list(compress(numbers, counts.tolist())), counts.cumsum() - counts
        starts, totals = starts[counts > 0], totals[order]
        spans, sums = pairwise([*starts.tolist(), None]), np.add.reduceat(totals, starts).tolist()
        for arm, (start, end), total in zip(heard, spans, sums, strict=True):
            self._count_run(arm, totals[start:end], total, out)
        for name, values in columns.items():
            lows, highs = (f.reduceat(values[order], starts) for f in (np.minimum, np.maximum))
            for arm, low, high in zip(heard, lows.tolist(), highs.tolist(), strict=True):
                self._see(arm, low, high, name)

    def _gather_by_kind(self, draws: list[_Draw], kinds: Ints, columns: _Columns) -> None:
        """A kind past the last of `draws` is one of those, over its quota."""
        counts, sums = np.bincount(kinds).tolist(), {}
        for name, each in columns.items():
            totals, squares = np.bincount(kinds, each), np.bincount(kinds, each * each)
            sums[name] = list(zip(counts, totals.tolist(), squares.tolist(), strict=True))
        has_goal, ways = self.spec.goal is not None, len(draws)
        for kind in dict.fromkeys(kinds.tolist()):
            arm, (chance, age, eligible, context, step, bucket), is_kept = draws[kind % ways]
            drawn = chance, age, eligible, context, step, bucket
            if has_goal:
                measures = {name: each[kind] for name, each in sums.items()}
                trials = Trials(
                    arm, counts[kind], 0.0, 0.0, *drawn, measures, kind >= ways, is_kept
                )
                self.meters.add(arm, trials.count, measures, max(0, self.state.step - step))
            else:
                number, total, square = sums[OBJECTIVE][kind]
                trials = Trials(arm, number, total, square, *drawn, None, False, is_kept)
            self._gather(trials)
