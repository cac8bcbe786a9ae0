"""Players for the worlds with metrics: the embedded agent, and what a user would write instead."""

import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.gauntlet.players import Floats, Setup, arm_name
from stream_agent.embedded import Agent

START = 1_767_571_200
"""A midnight, in UTC."""


class Router:
    """Plays the first arm. `now` is in seconds, and the world moves it."""

    rate = 1.0
    """The true requests a second, which only an oracle may read."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.now = setup, 0.0

    def weigh(self) -> Floats:
        return np.eye(self.setup.arms)[0]

    def play(self, arm: int, probability: float) -> Any:
        """A receipt for requests that the world has drawn by the weights."""
        return arm

    def draw(self, context: Mapping[str, Any]) -> tuple[int, Any]:
        arm = int(self.weigh().argmax())
        return arm, arm

    def report(self, receipt: Any, metrics: Mapping[str, Floats]) -> None:
        """Each metric's value for each of some requests."""

    def reward(self, receipt: Any, metrics: Any) -> None:
        """For one request."""

    def amend(self, receipt: Any, metrics: Mapping[str, float]) -> None:
        pass

    def crash(self) -> None:
        pass

    def best(self) -> int:
        return int(self.weigh().argmax())

    def finish(self) -> None:
        pass


class Gateway(Router):
    """The agent. It has a state file only if the table has a budget for a day."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.names = [arm_name(arm) for arm in range(setup.arms)]
        step = {"seconds": setup.step_seconds}
        self.table = {"arms": self.names, "seed": setup.seed, "step": step, **setup.table}
        self.folder = TemporaryDirectory()
        is_durable = any(each["per"] == "day" for each in self.table.get("budgets", ()))
        self.agent = self._open("first" if is_durable else None)

    def _open(self, name: str | None) -> Agent:
        state = name and Path(self.folder.name, name, "state.db")
        if state:
            state.parent.mkdir(exist_ok=True)
        tables, seed = {"experiments": {"e": self.table}}, self.setup.seed
        return Agent(tables, state=state, clock=lambda: START + self.now, seed=seed)

    def weigh(self) -> Floats:
        shares = np.array([*self.agent.decision("e", self.names[0]).weights.values()])
        return shares / shares.sum()

    def play(self, arm: int, probability: float) -> Any:
        return self.agent.played("e", self.names[arm], probability=float(probability))

    def draw(self, context: Mapping[str, Any]) -> tuple[int, Any]:
        decision = self.agent.decision("e", self.names[0], context=context or None)
        return self.names.index(decision.arm), decision

    def report(self, receipt: Any, metrics: Mapping[str, Floats]) -> None:
        sums = {name: values.sum() for name, values in metrics.items()}
        squares = {name: values @ values for name, values in metrics.items()}
        self.agent.tally(receipt, len(next(iter(metrics.values()))), sums, squares)

    def reward(self, receipt: Any, metrics: Any) -> None:
        self.agent.reward(receipt, metrics)

    def amend(self, receipt: Any, metrics: Mapping[str, float]) -> None:
        self.agent.amend(receipt.token, metrics)

    def crash(self) -> None:
        """Go on from the files as they stand, which is what a kill leaves."""
        self.agent.flush()
        shutil.copytree(Path(self.folder.name, "first"), Path(self.folder.name, "second"))
        self.agent.close()
        self.agent = self._open("second")

    def best(self) -> int:
        return self.names.index(self.agent.summary("e")["best"])

    def finish(self) -> None:
        self.agent.flush()
        health = self.agent.health()
        self.agent.close()
        self.folder.cleanup()
        if health.rewards_rejected or health.rewards_dropped or health.rewards_left_out:
            raise RuntimeError(f"the agent did not take every reward: {health}")


class RunningMeans(Router):
    """Gives 95% to the best sum of each metric's mean, once every arm has them all."""

    def __init__(self, factors: Mapping[str, float], setup: Setup) -> None:
        super().__init__(setup)
        self.factors, self.sums = factors, defaultdict(lambda: np.zeros((2, setup.arms)))

    def weigh(self) -> Floats:
        even = np.full(self.setup.arms, 1 / self.setup.arms)
        if not all(self.sums[name][0].all() for name in self.factors):
            return even
        scores = sum(f * self.sums[m][1] / self.sums[m][0] for m, f in self.factors.items())
        return 0.05 * even + 0.95 * np.eye(self.setup.arms)[np.argmax(scores)]

    def report(self, receipt: Any, metrics: Mapping[str, Floats]) -> None:
        for name, values in metrics.items():
            self.sums[name][:, receipt] += np.size(values), np.sum(values)

    amend = report


class ToldTheRate(Router):
    """Gives the first arm `most` requests a second on average, and the second arm the rest."""

    def __init__(self, most: float, setup: Setup) -> None:
        super().__init__(setup)
        self.most = most

    def weigh(self) -> Floats:
        share = min(1.0, self.most / self.rate)
        return np.array([share, 1 - share, *[0.0] * (self.setup.arms - 2)])


class UntilSpent(Router):
    """The first arm until a period's budget is used up, and then `fallback`."""

    def __init__(self, most: float, seconds: float, fallback: int, setup: Setup) -> None:
        super().__init__(setup)
        self.most, self.seconds, self.fallback = most, seconds, fallback
        self.spent: defaultdict[float, float] = defaultdict(float)

    def weigh(self) -> Floats:
        is_spent = self.spent[self.now // self.seconds] >= self.most
        return np.eye(self.setup.arms)[self.fallback if is_spent else 0]

    def report(self, receipt: Any, metrics: Mapping[str, Floats]) -> None:
        self.spent[self.now // self.seconds] += metrics["cost"].sum()
