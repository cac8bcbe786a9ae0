"""How a split experiment learns from metrics with a window.

Its policy has each trial at once and each amount as it comes, and allows for the arms' delays. Its
evidence has a trial only when the window has closed, so that no claim rests on a part of a sum.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import replace

from stream_agent.engine.events import Cause, Effects, Outcome, Rejected, Reward
from stream_agent.engine.join.tape import Tape
from stream_agent.engine.join.trials import Join, Trial, TrialUpdates
from stream_agent.engine.metrics.goal import Goal
from stream_agent.engine.metrics.values import by_measure, moments_of
from stream_agent.engine.orders.controls import check_arm
from stream_agent.engine.split.allocation import scaled
from stream_agent.engine.split.features import checked_context
from stream_agent.engine.split.runs import SplitRuns
from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import Moments, Trials
from stream_agent.protocol.draw import bucket_in

_PLANS = 64
"""The policy's own weights are noted so often in a window, for the projected gain."""
_GRAINS = 100
"""Trials enter the evidence together if they lie within this part of a verdict's days."""


class _Note(Struct, array_like=True, gc=False):
    arm: str
    eligible: tuple[str, ...] | None
    context: Context | None
    offered: tuple[str, ...] | None
    is_kept: bool


_read = msgpack.Decoder(_Note).decode


class Windowed(SplitRuns):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._alike: dict[tuple[object, ...], tuple[int, float, bytes]] = {}
        """What the exposures of this batch have become, as most are drawn alike."""

    def end_batch(self, now: int, out: Effects) -> None:
        self._alike.clear()
        super().end_batch(now, out)

    def _exposure(self, event: Reward, now: int) -> tuple[int, float, bytes]:
        is_plain = event.context is None and event.eligible is None and event.request_id is None
        if not (is_plain and type(event.arm) is str):
            return self._checked_exposure(event, now)
        likeness = event.step or -event.time, event.arm, event.probability, event.kept
        if (found := self._alike.get(likeness)) is None:
            found = self._alike[likeness] = self._checked_exposure(event, now)
        return found

    def _checked_exposure(self, event: Reward, now: int) -> tuple[int, float, bytes]:
        spec, step = self.spec, self._step_of(event)
        decision = step.decision if step else self._settled_answer(event)
        arm = decision.arm if decision and spec.step.on_request and not event.arm else event.arm
        if arm is None:
            raise Rejected(Cause.INVALID, "`arm` is missing, which says what the key was shown")
        is_new = spec.new_arms and isinstance(arm, str) and arm not in spec.arm_names
        if not is_new:
            check_arm(spec, arm)
        number = decision.step if decision else event.step or self._step_before(event.time)
        likeness = number, (arm := str(arm)), event.probability, event.eligible, None
        context = checked_context(spec.context, event.context)
        probability, _, eligible, context, *_ = self._drawn(likeness, context, step, decision)
        if is_new:
            self._change_arms([arm], self._making_room([arm], event.eligible or ()), now)
        if spec.new_arms:
            self._note_draw(arm, event.probability, event.eligible, now)
        offered = None
        if (near := self._decision_near(number)) and not all((near.weights or {}).values()):
            drawn = Trials(arm, 1, 0, 0, eligible=eligible, step=number)
            offered = self._offered([drawn], near.weights or {}, near)
            self._has_weighed = True
        note = _Note(arm, eligible, context, offered, event.kept)
        return number, probability or 0.0, msgpack.encode(note)

    def _take_updates(self, updates: TrialUpdates, now: int, out: Effects) -> None:
        assert self.join is not None and self.spec.goal is not None
        if updates.opened:
            self._open(self.join, self.spec.goal, updates, now, out)
        if updates.added:
            self._add(self.spec.goal, updates, now)
        if updates.closed:
            self._conclude(self.join, self.spec.goal, updates)
        if self.current and self.current.count >= self.spec.step.quota:
            self._complete(self.current, now, out)

    def _open(self, join: Join, goal: Goal, updates: TrialUpdates, now: int, out: Effects) -> None:
        alike = defaultdict(list)
        for number, trial, note in updates.opened:
            alike[trial.step, trial.probability, note].append(number)
        numbers, trials = defaultdict(list), []
        for (step, probability, note), some in alike.items():
            if (n := _read(note)).arm in self.spec.arm_names:
                drawn = probability or None, 0.0, n.eligible, n.context, step, None
                trials.append(Trials(n.arm, len(some), 0.0, 0.0, *drawn, {}, False, n.is_kept))
                numbers[step].append((some, probability))
        self.state.counts.note_time(min(trial.time for _, trial, _ in updates.opened))
        zeros, young = dict.fromkeys(goal.windows, 0.0), []
        # With no measures, this only gives them their probabilities and looks for losses.
        for step, filled in self._learn(trials).items():
            for each, (some, stated) in zip(
                self._by_their_shares(filled), numbers[step], strict=True
            ):
                for number in some if self.spec.step.quota < math.inf or not stated else ():
                    key, time, opened, _, _, *rest = join.trials[number]
                    told = self.state.step, each.probability
                    join.trials[number] = key, time, opened, *told, *rest
                moments = moments_of(goal, zeros, each.count, None, ())
                young.append(self._count(goal, replace(each, age=0.0), moments, now))
                out.counts[Outcome.ACCEPTED] += each.count
                if self.current:
                    self.current.count += each.count
                    self.steps.touch(self.current)
        self._observe(young)
        plans = join.plans
        if not plans or abs(now - plans[plans.end - 1][1]) > join.longest / _PLANS:
            first, trial, _ = updates.opened[0]
            plans.append((first, now), msgpack.encode(self._behind(trial.step)[0]))

    def _add(self, goal: Goal, updates: TrialUpdates, now: int) -> None:
        results = []
        for trial, note, amounts in updates.added:
            if (n := _read(note)).arm in self.spec.arm_names:
                age = self._age_of(trial, now)
                drawn = trial.probability or None, age, n.eligible, n.context, self.state.step - age
                moments = moments_of(goal, amounts, 0, None, amounts)
                results.append(self._count(goal, Trials(n.arm, 0, 0.0, 0.0, *drawn), moments, now))
        self._observe(results)

    def _age_of(self, trial: Trial, now: int) -> int:
        """Since the policy was told of it, which in a backlog is less than since it was played."""
        newest, length = self.state.newest, self.spec.step.length
        if newest and length and self.spec.step.quota == math.inf:
            return max(0, -((trial.opened - newest.time) // length))
        return 0 if trial.opened == now else max(0, self.state.step - trial.step)

    def _count(self, goal: Goal, trials: Trials, moments: dict[str, Moments], now: int) -> Trials:
        total = trials.count * goal.constant
        total += sum(f * moments[name][1] for name, f in goal.terms.items() if name in moments)
        self.state.counts.rewards += trials.count
        self.state.counts.total += total
        self._arm_counts(trials.arm).add(total, trials.count)
        self._spend(goal, trials.arm, trials.count, moments, now)
        self.meters.take(goal, trials.arm, 0, moments, 0)
        return replace(trials, measures=moments)

    def _conclude(self, join: Join, goal: Goal, updates: TrialUpdates) -> None:
        days, spec, plans = self.spec.verdict.days, self.spec, join.plans
        grain = round(86_400_000 * min(7, days or 7) / _GRAINS)
        alike = Counter(
            (trial.time // grain, note, trial.probability, bucket_in(trial.key), totals)
            for _, trial, note, totals in updates.closed
        )
        groups = defaultdict(list)
        for (period, note, probability, bucket, totals), count in alike.items():
            if (n := _read(note)).arm in spec.arm_names:
                one = moments_of(goal, dict(zip(updates.metrics, totals, strict=True)), 1, None, ())
                for name, (_, value, _) in one.items():
                    self._see(n.arm, value, value, name)
                moments = {name: (count, count * t, count * s) for name, (_, t, s) in one.items()}
                drawn = probability or None, 0.0, None, None, 0, bucket, moments
                groups[period, n.eligible, n.offered].append(Trials(n.arm, count, 0, 0, *drawn))
        at = _plan_of(plans, updates.closed[0][0])
        proposed = msgpack.decode(plans.note(at, plans[at]))
        plans.trim(_plan_of(plans, join.trials.first))
        for (period, eligible, offered), trials in groups.items():
            arms = [arm for arm in eligible or spec.sorted_arms if arm in spec.arm_names]
            shares = scaled(spec.baseline_weights, arms), scaled(proposed, arms)
            offered = tuple(arm for arm in arms if offered is None or arm in offered)
            for name, some in by_measure(trials).items():
                # Its days are those of the exposures, whenever they are read.
                self._evidence_of(name).pass_time(period * grain / 1000, days)
                self._evidence_of(name).add(some, offered, {}, *shares)
        self._has_weighed = True


def _plan_of(plans: Tape, trial: int) -> int:
    numbers = range(plans.first, plans.end)
    return numbers[max(0, bisect_right(numbers, trial, key=lambda at: plans[at][0]) - 1)]
