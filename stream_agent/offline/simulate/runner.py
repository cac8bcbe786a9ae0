"""Plays one policy in one world, and records what happened."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stream_agent.engine.spec import RewardSpec, Spec
from stream_agent.errors import UserError
from stream_agent.offline.driver import HOUR, Driver
from stream_agent.offline.simulate.contenders import Contender
from stream_agent.offline.simulate.scenarios.base import ArmsWorld, Environment, Series
from stream_agent.policies.spaces import Arm, Arms
from stream_agent.protocol.draw import draw

Progress: TypeAlias = Callable[[float], None]
"""Is told what share of the work is done."""

_CHECKPOINTS = 200


class Conditions(Struct, frozen=True, kw_only=True):
    """What all the policies of a comparison are played under. A row holds `trials` requests."""

    trials: int = 1
    rows_per_step: int = 1
    step_seconds: float = HOUR
    delay: int = 0
    seed: int = 0


class Playthrough(Struct, frozen=True):
    """What happened in each row, in the user's units. A lost reward is nan."""

    contender: Contender
    trials: int
    arms: list[Arm]
    picks: NDArray[np.int32]
    """An index into `arms`. Where a row's trials were split, it is that of the last of them."""
    rewards: Series
    """The mean of what the row's trials were worth."""
    lost: int
    """The trials that had no reward."""
    summaries: list[dict[str, Any]]
    """The agent's at the end, and for a policy of named arms at each checkpoint before that."""
    weights: Series | None
    """If it publishes any: their means, with a row a checkpoint and a column an arm."""
    counts: Series | None
    """Likewise, the trials."""

    @property
    def mean_reward(self) -> float:
        """The mean of the rewards that came; nan if none did."""
        received = self.rewards[~np.isnan(self.rewards)]
        return float(received.mean()) if received.size else math.nan

    @property
    def pulls(self) -> list[int]:
        """How many trials each of `arms` got."""
        if self.counts is not None:
            return list(map(int, self.counts.sum(axis=0)))
        return list(map(int, self.trials * np.bincount(self.picks, minlength=len(self.arms))))

    @property
    def summary(self) -> dict[str, Any]:
        return self.summaries[-1]

    def running_total(self, values: Series) -> Series:
        """At each checkpoint, the sum over the rows so far of the played arms' `values`."""
        if self.counts is not None:
            return np.asarray((self.counts @ values).cumsum() / self.trials)
        return totals_so_far(values[self.picks])


def checkpoints(rows: int) -> list[int]:
    """Evenly spaced row numbers, the last of them `rows`."""
    count = min(rows, _CHECKPOINTS)
    return [rows * (index + 1) // count for index in range(count)]


def totals_so_far(values: NDArray[Any]) -> Series:
    """The sum at each checkpoint, to which nan adds nothing."""
    return np.asarray(np.nancumsum(values)[np.array(checkpoints(len(values))) - 1])


def part_of(progress: Progress, index: int, count: int) -> Progress:
    """The progress of one of `count` equal jobs."""
    return lambda share: progress((index + share) / count)


def play(
    contender: Contender,
    world: Environment,
    reward: RewardSpec,
    rows: int,
    conditions: Conditions,
    progress: Progress = lambda _: None,
) -> Playthrough:
    space = world.space
    spec = Spec(
        arms=space.names if isinstance(space, Arms) else None,
        parameters=None if isinstance(space, Arms) else space.parameters,
        context=dict(space.features) if isinstance(space, Arms) and contender.sees_context else {},
        options=contender.options_in(world),
        reward=reward,
        seed=conditions.seed,
    )
    driver = Driver(spec, contender.kind, conditions.step_seconds, conditions.delay)
    servers = _Servers(driver, world, spec, conditions)
    picks, rewards, summaries = np.empty(rows, np.int32), np.empty(rows), []
    marks = checkpoints(rows)
    sums = np.zeros((len(marks), *servers.sums.shape))
    for stretch, (start, stop) in enumerate(zip([0, *marks], marks, strict=False)):
        servers.sums = sums[stretch]
        for row in range(start, stop):
            picks[row], rewards[row] = servers.serve(row)
            if row + 1 == rows:
                driver.end()
            elif (row + 1) % conditions.rows_per_step == 0:
                driver.next_step()
        if stop == rows or (spec.arms and not contender.is_baseline):
            summaries.append(driver.summary())
        progress(stop / rows)
    weights = counts = None
    if driver.decision.weights:
        weights, counts = sums[:, 0] / np.diff([0, *marks])[:, None], sums[:, 1]
    trials, arms, lost = conditions.trials, servers.arms, servers.lost
    return Playthrough(contender, trials, arms, picks, rewards, lost, summaries, weights, counts)


class _Servers:
    """Give each request its arm as a client does, and report what the world paid for it."""

    def __init__(self, driver: Driver, world: Environment, spec: Spec, given: Conditions) -> None:
        self._driver, self._trials = driver, given.trials
        self._rng = np.random.default_rng([given.seed, given.trials])
        self._worth, self._flips_coins, self._contexts = world.pull, False, None
        if isinstance(world, ArmsWorld):
            self._worth = world.rate if given.trials > 1 else world.pull
            self._flips_coins = world.flips_coins(given.trials)
            self._contexts = world.contexts if spec.context else None
        elif given.trials > 1:
            raise UserError("--trials needs named arms, and this scenario has numeric parameters")
        self.arms: list[Arm] = list(spec.arms or ())
        self._places = {str(arm): place for place, arm in enumerate(self.arms)}
        self.sums, self.lost = np.zeros((2, len(self.arms))), 0
        """The weights and the trials of each arm, where there are weights."""

    def serve(self, row: int) -> tuple[int, float]:
        """The place of the arm that was played, and the mean worth of the row's trials."""
        context = self._contexts[row] if self._contexts else None
        place, total, known = 0, 0.0, 0
        for arm, count, chance in self._divide(self._driver.chances(context)):
            if (place := self._places.setdefault(str(arm), len(self.arms))) == len(self.arms):
                self.arms.append(arm)
            if math.isnan(worth := self._worth(row, arm)):
                self.lost += count
                continue
            total, known = total + count * worth, known + count
            paid, squares = count * worth, count * worth * worth
            if self._flips_coins:
                paid = squares = float(self._rng.binomial(count, min(1.0, max(0.0, worth))))
            self._driver.report(
                arm, count, paid, squares=squares, probability=chance, context=context
            )
        return place, total / known if known else math.nan

    def _divide(self, chances: dict[str, float]) -> Iterator[tuple[Arm, int, float | None]]:
        """Each arm that gets some of a row's trials, with how many and by what chance."""
        if not chances:
            yield self._driver.decision.arm, self._trials, None
            return
        shares = [chances.get(arm, 0.0) for arm in self._places]
        if self._trials == 1 and (drawn := draw(chances, self._rng.random())):
            counts = [int(arm == drawn[0]) for arm in self._places]
        else:  # It is distributed as so many draws are.
            counts = self._rng.multinomial(self._trials, shares).tolist()
        self.sums += shares, counts
        for arm, count, share in zip(self._places, counts, shares, strict=True):
            if count:
                yield arm, count, min(1.0, share)
