"""Remix-UCB: successive elimination among arms whose rewards are φ-mixing.

Julien Audiffren and Liva Ralaivola, "Cornering Stationary and Restless Mixing Bandits with
Remix-UCB", NIPS 2015. docs/papers.md has the formulas, and where we depart from the printed ones.

Each round gives every remaining arm one significant pull. Rounds are spaced ever further apart, so
that those pulls are nearly independent, and the steps between them play the waiting arm.

>>> policy = RemixUcb(Arms(("a", "b")), RemixUcbOptions(alpha=0.5), seed=0, state=None)
>>> [step for step in range(1, 18) if policy.choose().reason == "explore"]
[1, 2, 4, 5, 9, 10, 16, 17]
"""

import math
from collections.abc import Iterable, Set
from typing import Annotated, Literal, TypeAlias, cast

from msgspec import Meta, Struct, field, msgpack

from stream_agent.policies.base import ArmEstimate, ArmsReport, Choice, Policy
from stream_agent.policies.papers import remix_schedule as schedule
from stream_agent.policies.spaces import Arms

# At 0.1 the fourth round already starts after a million steps.
Alpha: TypeAlias = Annotated[float, Meta(ge=0.1)]


class RemixUcbOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Rewards h steps apart depend on each other by at most φ(h) = `phi0`·h^−`alpha`."""

    alpha: Alpha | list[Alpha] | dict[str, Alpha] = 0.5
    phi0: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    # Below 11 steps there is no first epoch.
    horizon: Annotated[int, Meta(ge=11, le=10**15)] = 1_000_000
    waiting: Literal["round", "epoch"] = "round"

    def alpha_by_arm(self, names: tuple[str, ...]) -> dict[str, float]:
        """Each arm's mixing rate. Raises ValueError unless there is exactly one for each."""
        if isinstance(self.alpha, dict):
            if self.alpha.keys() != set(names):
                raise ValueError(f"`alpha` must name exactly these arms: {', '.join(names)}")
            return self.alpha
        if isinstance(self.alpha, list):
            if len(self.alpha) != len(names):
                raise ValueError(f"`alpha` has {len(self.alpha)} values for {len(names)} arms")
            return dict(zip(names, self.alpha, strict=True))
        return dict.fromkeys(names, self.alpha)


class _UcbArm(Struct, array_like=True, gc=False):
    pulls: int = 0
    samples: int = 0  # significant pulls whose reward came
    total: float = 0.0
    dependence: float = 1.0  # Λ
    last_probe: int = 0
    origin: int | None = None  # the step that lags are measured from
    epoch: int = 1  # the first that it has not completed; a paused arm falls behind
    eliminated: bool = False

    @property
    def mean(self) -> float:
        return self.total / self.samples if self.samples else -math.inf


class _UcbState(Struct):
    arms: dict[str, _UcbArm] = field(default_factory=dict)
    step: int = 0
    trial_start: int = 0  # rounds and the horizon count from here
    round: int = 0
    round_start: int = 0
    next_plan: int = 0
    lineup: list[str] = field(default_factory=list)  # empty when nothing is left to measure
    leader: str = ""
    epoch_waiting_arm: str = ""


class RemixUcb(Policy[Arms, RemixUcbOptions]):
    """The paper's policy. It draws no random numbers."""

    space_type = Arms
    options_type = RemixUcbOptions
    fixed_schedule = True

    def __init__(
        self, space: Arms, options: RemixUcbOptions, seed: int, state: bytes | None
    ) -> None:
        self._names = space.names
        self._options = options
        self._alpha = options.alpha_by_arm(space.names)
        self._last_epoch = schedule.last_epoch(options.horizon)
        self._state = _UcbState() if state is None else msgpack.decode(state, type=_UcbState)
        self._match_arms()

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        state = self._state
        state.step += 1
        if state.step - state.trial_start > self._options.horizon:
            state.lineup = []
        elif state.step >= state.next_plan:
            self._plan_round(eligible)

        slot = state.step - state.round_start
        if 0 <= slot < len(state.lineup):
            name = state.lineup[slot]
            if eligible is None or name in eligible:
                self._probe(name)
                return Choice(name, "explore")
            state.arms[name].origin = None

        name = self._waiting_arm() or state.leader
        if eligible is not None and name not in eligible:
            name = self._best_of(name for name in state.arms if name in eligible)
        return Choice(name, "waiting" if state.lineup else "exploit")

    def learn(self, choice: Choice, reward: float) -> None:
        state, name = self._state, cast(str, choice.arm)
        arm = state.arms[name]
        arm.pulls += 1
        if choice.reason == "explore":
            arm.samples += 1
            arm.total += reward
            if name == state.leader or arm.mean > state.arms[state.leader].mean:
                state.leader = self._best_of(state.arms)

    def abandon(self, choice: Choice) -> None:
        """Λ keeps the lost pull's term, which leaves it an upper bound."""

    def best(self) -> str:
        return self._state.leader

    def report(self) -> ArmsReport:
        remaining = self._remaining()
        return ArmsReport(
            arms={name: self._estimate(self._state.arms[name]) for name in self._names},
            winner=remaining[0] if len(remaining) == 1 < len(self._names) else None,
            waiting_arm=self._waiting_arm(),
            epoch=self._epoch(self._state.lineup or remaining),
        )

    def snapshot(self) -> bytes:
        return msgpack.encode(self._state)

    def describe(self) -> list[str]:
        options, count, rate = self._options, len(self._names), self._rate(self._names)
        spacing = f"no earlier than step n^{1 / rate:.3g}" if rate < 1 else "straight away"
        lines = [f"Each round measures every remaining arm once; round n starts {spacing}."]
        slowest = min(self._alpha.values())
        ends = schedule.epoch_ends(count, rate, slowest, options.phi0, options.horizon)
        for epoch, end in enumerate(ends, start=1):
            when = f"{end.step:,}" if end.exact else f"{end.step:.3g} or so"
            line = f"Epoch {epoch} ends at step {when} if no arm was dropped before"
            if end.step > options.horizon:
                lines.append(f"{line}. That is past the horizon, so it drops none.")
                break
            lines.append(f"{line}, and drops those behind by {2 * 0.5**epoch:.1%} of the range.")
        lines.append(f"After the last epoch or step {options.horizon:,}, it plays the best arm.")
        return lines

    def _match_arms(self) -> None:
        """Follow the configuration. A change among the contenders starts the trial again."""
        state, before = self._state, self._remaining()
        added = {name: _UcbArm() for name in self._names if name not in state.arms}
        state.arms = {name: arm for name, arm in state.arms.items() if name in self._alpha} | added
        if self._remaining() != before:
            for arm in state.arms.values():
                arm.epoch, arm.eliminated = 1, False
            best = self._best_of(state.arms)
            self._state = _UcbState(
                state.arms, state.step, trial_start=state.step, leader=best, epoch_waiting_arm=best
            )

    def _plan_round(self, eligible: Set[str] | None) -> None:
        state = self._state
        lineup = [name for name in self._remaining() if eligible is None or name in eligible]
        if lineup:
            lineup = self._close_epoch(lineup)
        if lineup != state.lineup:
            for name in lineup:
                state.arms[name].origin = None
        state.lineup = lineup
        if not lineup:
            # An arm that is resumed may still need measuring.
            state.next_plan = state.step + len(state.arms)
            return
        state.round += 1
        earliest = state.trial_start + schedule.earliest_start(state.round, self._rate(lineup))
        state.round_start = max(state.step, earliest)
        state.next_plan = state.round_start + len(lineup)

    def _close_epoch(self, names: list[str]) -> list[str]:
        """End the epoch if these arms have completed it. Returns those still to be measured."""
        state, horizon, epoch = self._state, self._options.horizon, self._epoch(names)
        arms = {name: state.arms[name] for name in names}
        due = [arm for arm in arms.values() if arm.epoch == epoch]
        if due and all(schedule.completes(a.dependence, a.samples, epoch, horizon) for a in due):
            bounds = {name: self._bounds(arm, epoch) for name, arm in arms.items()}
            bar = max(low for low, _ in bounds.values())
            for name, arm in arms.items():
                arm.epoch = max(arm.epoch, epoch + 1)
                arm.eliminated = bounds[name][1] < bar
            names = [name for name in names if not arms[name].eliminated]
            state.epoch_waiting_arm = max(names, key=lambda name: bounds[name][1])
            state.leader = self._best_of(state.arms)
        decided = len(names) == 1 and len(self._remaining()) == 1 < len(state.arms)
        finished = all(arms[name].epoch > self._last_epoch for name in names)
        return [] if decided or finished else names

    def _probe(self, name: str) -> None:
        """Add a significant pull's term to Λ = 1 + 2·Σ φ(τ(j) − τ(1)).

        That sum bounds the dependence only while the gaps between pulls do not shrink. When they
        may have, `origin` is cleared and the lags start again from the shortest gap, on top of
        the sum so far.
        """
        arm, step = self._state.arms[name], self._state.step
        if not arm.last_probe:
            arm.origin = step
        else:
            if arm.origin is None:
                arm.origin = max(arm.last_probe, step - len(self._state.lineup))
            lag = step - arm.origin
            arm.dependence += 2 * self._options.phi0 * math.pow(lag, -self._alpha[name])
        arm.last_probe = step

    def _waiting_arm(self) -> str | None:
        state = self._state
        if not state.lineup:
            return None
        return state.leader if self._options.waiting == "round" else state.epoch_waiting_arm

    def _remaining(self) -> list[str]:
        return [name for name, arm in self._state.arms.items() if not arm.eliminated]

    def _best_of(self, names: Iterable[str]) -> str:
        arms = self._state.arms
        return max(names, key=lambda name: (not arms[name].eliminated, arms[name].mean))

    def _rate(self, names: Iterable[str]) -> float:
        """a = min(1, the least α). Independent rewards need no spacing."""
        return min(1.0, *(self._alpha[name] for name in names)) if self._options.phi0 else 1.0

    def _epoch(self, names: Iterable[str]) -> int:
        return min(self._last_epoch, *(self._state.arms[name].epoch for name in names))

    def _bounds(self, arm: _UcbArm, epoch: int) -> tuple[float, float]:
        radius = schedule.radius(arm.dependence, arm.samples, epoch, self._options.horizon)
        return arm.mean - radius, arm.mean + radius

    def _estimate(self, arm: _UcbArm) -> ArmEstimate:
        if not arm.samples:
            return ArmEstimate(pulls=arm.pulls, mean=None, effective_samples=0)
        low, high = self._bounds(arm, min(arm.epoch, self._last_epoch))
        return ArmEstimate(
            pulls=arm.pulls,
            mean=arm.mean,
            low=max(0.0, low),
            high=min(1.0, high),
            effective_samples=arm.samples,
            eliminated=arm.eliminated,
        )
