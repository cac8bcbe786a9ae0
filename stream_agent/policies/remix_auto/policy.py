"""The steps of remix-auto: drawing choices, crediting rewards and turning over slots."""

import math
from bisect import bisect_right
from collections.abc import Sequence, Set
from itertools import accumulate

from msgspec import Struct, msgpack

from stream_agent.policies.base import ArmsReport, Choice, NoOptions, Policy, WeighsRewards
from stream_agent.policies.remix_auto import verdict
from stream_agent.policies.remix_auto.shares import Deal, rank
from stream_agent.policies.remix_auto.slot_model import SlotModel, plain_fits
from stream_agent.policies.remix_auto.slots import MAX_SLOTS, SavedSlots, Slots
from stream_agent.policies.rng import Rng, shuffled
from stream_agent.policies.spaces import Arm, Arms

_GOLDEN = (math.sqrt(5) - 1) / 2

_YOUNG = 100
"""Below this many rewards, plain averages do as well as the model, at a fraction of its cost."""

_CACHED_ARCS = 160


class _Rotation(Struct, gc=False):
    """The unit circle, cut at `bounds` into one arc for each choice."""

    waiting: int
    choices: list[Choice]
    bounds: list[float]


class _Saved(Struct, array_like=True):
    names: tuple[str, ...]
    slots: SavedSlots
    ranking: Deal
    measure_at: int
    step: int
    phase: float
    rng: Rng


class RemixAuto(Policy[Arms, NoOptions], WeighsRewards):
    """Finds the arm with the best long-run mean, playing one arm a step.

    >>> policy = RemixAuto(Arms(("slow", "fast")), NoOptions(), seed=0, state=None)
    >>> for _ in range(20):
    ...     choice = policy.choose()
    ...     policy.learn(choice, 0.99 if choice.arm == "fast" else 0.98)
    >>> policy.best()
    'fast'
    """

    space_type = Arms
    state_version = 2
    _phase: float
    _wheel: _Rotation
    _narrow_wheels: dict[frozenset[str], _Rotation]

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        saved = None if state is None else msgpack.decode(state, type=_Saved)
        self._listed = space.names
        # Ties go to the first arm, so the order must not be the user's.
        self._names = names = shuffled(space.names, seed, saved.names if saved else ())
        self._places: dict[Arm, int] = {name: place for place, name in enumerate(names)}
        self._shortest_slot = len(names) + 5
        self._report: ArmsReport | None = None
        if saved is None:
            self._slots, self._step, self._rng = Slots(len(names)), 0, Rng(seed)
            self._measure_at = 0
            self._begin_slot(memory=0.0, steady=True)
            return
        self._slots, self._step, self._rng = Slots.restore(saved.slots), saved.step, saved.rng
        self._measure_at = saved.measure_at
        if saved.names == names:
            self._follow(saved.ranking, saved.phase)
        else:
            before = {name: place for place, name in enumerate(saved.names)}
            self._slots.rearrange([before.get(name) for name in names])
            self._measure_at = self._slots.pulls
            self._begin_slot(saved.ranking.memory, saved.ranking.steady)

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        # Turning by the golden ratio spaces each arm's steps evenly, in step with no period of the
        # rewards. The first round visits every arm once instead.
        arms = len(self._names)
        self._phase = (self._phase + (_GOLDEN if self._step >= arms else 1 / arms)) % 1
        self._step += 1
        wheel = self._wheel if eligible is None else self._narrow_wheel(frozenset(eligible))
        return wheel.choices[bisect_right(wheel.bounds, self._phase)]

    def learn(self, choice: Choice, reward: float) -> None:
        self.learn_many(choice, reward, 1)

    def learn_many(self, choice: Choice, mean: float, count: int) -> None:
        arm, self._report = self._places[choice.arm], None
        pulls = self._slots.add(choice.ticket, arm, mean, count)
        if self._slots.pulls >= self._due or pulls >= self._limits[arm]:
            self._begin_slot(self._ranking.memory, self._ranking.steady)

    def abandon(self, choice: Choice) -> None:
        self._slots.totals[self._places[choice.arm]].lost += 1

    def best(self) -> str:
        return self._names[self._wheel.waiting]

    def report(self) -> ArmsReport:
        # Kept until the next reward, since views ask again and again about idle experiments.
        if self._report is None:
            won = verdict.has_won(self._slots, self._wheel.waiting, self._ranking.memory)
            estimates = verdict.estimate(self._slots)
            self._report = ArmsReport(
                arms={name: estimates[self._places[name]] for name in self._listed},
                winner=self.best() if won else None,
                waiting_arm=self.best(),
            )
        return self._report

    def snapshot(self) -> bytes:
        return msgpack.encode(
            _Saved(
                self._names,
                self._slots.save(),
                self._ranking,
                self._measure_at,
                self._step,
                self._phase,
                self._rng,
            )
        )

    def describe(self) -> list[str]:
        return [
            f"It plays the arms evenly until it has {self._shortest_slot} rewards. Then it plays "
            "the best so far, and probes the others as often as they are in doubt.",
            "It measures how long streaks last, and spaces its probes to match.",
            f"It names a winner once that has a clear lead and {verdict.LEAST_PULLS} rewards "
            f"({verdict.LEAST_PULLS_IF_CONSTANT:,} if they are all equal). No arm is ever dropped.",
        ]

    def _begin_slot(self, memory: float, steady: bool) -> None:
        """Refit and deal new shares. The dependence, which costs more, is measured less often."""
        slots = self._slots
        # One wild reward would put every arm in doubt. The report and the verdict do count it.
        tame = slots.tamed()
        full = len(slots.tickets) >= MAX_SLOTS
        if slots.pulls < _YOUNG and not full:
            fits = plain_fits(tame)
        else:
            model = SlotModel(tame, memory)
            fits = model.fits()
            if slots.pulls >= self._measure_at:
                self._measure_at = slots.pulls + slots.pulls // 5
                memory = model.memory(slot_doubt=1, block_doubt=2)
                steady = not memory and model.is_steady()
            if full:
                slots.compact(model.levels * tame.spread)
        slots.open(self._step)
        length = self._shortest_slot + slots.pulls // 10
        # A fresh random phase makes each share the exact probability of its choice.
        self._follow(rank(slots, fits, memory, steady, length), self._rng.uniform())

    def _follow(self, ranking: Deal, phase: float) -> None:
        self._ranking, self._phase = ranking, phase
        pulls = [standing.pulls for standing in ranking.standings]
        self._due = sum(pulls) + ranking.length
        # A slot ends early once an arm has doubled its pulls, so a new arm is judged promptly.
        self._limits = [2 * count + self._shortest_slot for count in pulls]
        self._wheel = self._cut(range(len(pulls)))
        self._narrow_wheels = {}

    def _narrow_wheel(self, eligible: frozenset[str]) -> _Rotation:
        """The eligible arms have a waiting arm of their own, so they are not played blindly."""
        wheel = self._narrow_wheels.get(eligible)
        if wheel is None:
            if len(self._narrow_wheels) * len(self._names) > _CACHED_ARCS:
                self._narrow_wheels.clear()
            arms = sorted([self._places[name] for name in eligible])
            wheel = self._narrow_wheels[eligible] = self._cut(arms)
        return wheel

    def _cut(self, arms: Sequence[int]) -> _Rotation:
        waiting, shares = self._ranking.shares(arms)
        ticket = self._slots.tickets[-1]
        choices = [
            Choice(self._names[arm], "waiting" if arm == waiting else "explore", share, ticket)
            for arm, share in zip(arms, shares, strict=True)
        ]
        return _Rotation(waiting, choices, list(accumulate(shares[:-1])))
