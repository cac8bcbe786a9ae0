"""remix-auto: finds the arm with the best long-run mean, with nothing to tune.

Like Remix-UCB (Audiffren and Ralaivola, 2015) it spaces out its probes and plays a waiting arm in
between. It measures how long rewards stay correlated, where the paper asks for a mixing rate.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence, Set
from itertools import accumulate

from msgspec import Struct, msgpack

from stream_agent.policies.base import ArmsReport, Choice, NoOptions, Policy
from stream_agent.policies.rng import Rng
from stream_agent.policies.slot_model import SlotModel
from stream_agent.policies.slots import MAX_SLOTS, SavedSlots, Slots
from stream_agent.policies.spaces import Arms
from stream_agent.policies.verdict import assess

_GOLDEN = (math.sqrt(5) - 1) / 2


class _Standing(Struct, array_like=True, gc=False):
    """An arm at the start of the slot. The slot ends early if its pulls reach `limit`."""

    mean: float
    variance: float
    limit: int


class _Saved(Struct, array_like=True):
    names: tuple[str, ...]
    slots: SavedSlots
    standings: list[_Standing]
    memory: float
    due: int
    step: int
    phase: float
    rng: Rng


class RemixAuto(Policy[Arms, NoOptions]):
    """The default policy for named arms."""

    space_type = Arms

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        self._names = names = space.names
        self._places = {name: place for place, name in enumerate(names)}
        if state is None:
            self._slots = Slots(len(names))
            self._memory, self._step, self._rng = 0.0, 0, Rng(seed)
            self._begin_slot()
            return
        saved = msgpack.decode(state, type=_Saved)
        self._slots = Slots.restore(saved.slots)
        self._memory, self._step, self._rng = saved.memory, saved.step, saved.rng
        if saved.names == names:
            self._standings, self._due, self._phase = saved.standings, saved.due, saved.phase
            self._deal()
        else:
            before = {name: place for place, name in enumerate(saved.names)}
            self._slots.rearrange([before.get(name) for name in names])
            self._begin_slot()

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        arms = len(self._names)
        self._phase = phase = (self._phase + (_GOLDEN if self._step >= arms else 1 / arms)) % 1
        self._step += 1
        if eligible is None or len(eligible) == arms:
            return self._choices[bisect_right(self._bounds, phase)]
        _, choices, bounds = self._share(sorted(self._places[name] for name in eligible))
        return choices[bisect_right(bounds, phase)]

    def learn(self, choice: Choice, reward: float) -> None:
        arm = self._places[choice.arm]  # type: ignore[index]
        pulls = self._slots.add(choice.ticket, arm, reward)
        if pulls >= self._standings[arm].limit or self._slots.pulls >= self._due:
            self._begin_slot()

    def abandon(self, choice: Choice) -> None:
        self._slots.totals[self._places[choice.arm]].lost += 1  # type: ignore[index]

    def best(self) -> str:
        return self._names[self._leader]

    def report(self) -> ArmsReport:
        estimates, won = assess(self._slots, self._memory, self._leader)
        return ArmsReport(
            arms=dict(zip(self._names, estimates, strict=True)),
            winner=self.best() if won else None,
            waiting_arm=self.best(),
        )

    def snapshot(self) -> bytes:
        return msgpack.encode(
            _Saved(
                self._names,
                self._slots.save(),
                self._standings,
                self._memory,
                self._due,
                self._step,
                self._phase,
                self._rng,
            )
        )

    def _begin_slot(self) -> None:
        slots = self._slots
        shortest = len(self._names) + 5
        self._standings = [_Standing(-9.0, 1e9, 2 * arm.pulls + shortest) for arm in slots.totals]
        if slots.highest > slots.lowest or len(slots.tickets) >= MAX_SLOTS:
            model = SlotModel(slots, self._memory)
            if len(slots.tickets) > 6:
                self._memory = model.measure_memory(1)
            fitted = zip(model.means.tolist(), model.variances.tolist(), strict=True)
            for standing, totals, (mean, variance) in zip(
                self._standings, slots.totals, fitted, strict=True
            ):
                if totals.pulls:
                    standing.mean, standing.variance = round(mean, 9), variance
            if len(slots.tickets) >= MAX_SLOTS:
                slots.compact(model.levels * model.spread)
        slots.open(self._step)
        self._due = slots.pulls + shortest + slots.pulls // 8
        self._phase = self._rng.uniform()
        self._deal()

    def _deal(self) -> None:
        self._leader, self._choices, self._bounds = self._share(range(len(self._names)))

    def _share(self, arms: Sequence[int]) -> tuple[int, list[Choice], list[float]]:
        standings = self._standings
        waiting = max(arms, key=lambda arm: standings[arm].mean)
        top = standings[waiting]
        weights = []
        for arm in arms:
            gap = top.mean - standings[arm].mean
            chance = math.erfc(gap / math.sqrt(2 * (top.variance + standings[arm].variance))) / 2
            odds = chance / (1 - chance)
            odds = max(odds / (1 + odds * self._memory / 4), min(1, 9 / self._due))
            weights.append(1.0 if arm == waiting else odds)
        total = sum(weights)
        shares = [weight / total for weight in weights]
        ticket = self._slots.tickets[-1]
        choices = [
            Choice(self._names[arm], "waiting" if arm == waiting else "explore", share, ticket)
            for arm, share in zip(arms, shares, strict=True)
        ]
        return waiting, choices, list(accumulate(shares[:-1]))
