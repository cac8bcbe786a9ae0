"""Peers for numeric parameters behind the Policy interface: PyXAB's trees, and a grid."""

import math
from collections.abc import Set
from itertools import count, product
from typing import Any

import numpy as np
from PyXAB.algos.HCT import HCT
from PyXAB.algos.VHCT import VHCT

from stream_agent.offline.simulate.scenarios.base import Environment
from stream_agent.policies.base import Choice, NoOptions, Policy, TreeReport
from stream_agent.policies.spaces import Box, Setting


class Peer(Policy[Box, NoOptions]):
    """Chooses and learns, and no more: the benchmark asks for nothing else."""

    space_type = Box

    def __init__(self, world: Environment) -> None:
        assert isinstance(world.space, Box)
        self.box = world.space
        self.low, self.high = world.reward_range

    def abandon(self, choice: Choice) -> None:
        raise NotImplementedError

    def best(self) -> Setting:
        raise NotImplementedError

    def report(self) -> TreeReport:
        raise NotImplementedError

    def snapshot(self) -> bytes:
        raise NotImplementedError


class PyXabHct(Peer):
    """PyXAB with its default constants, which suit the scenarios' own units: so it gets those."""

    algorithm: Any = HCT

    def __init__(self, world: Environment, seed: int) -> None:
        super().__init__(world)
        np.random.seed(seed)  # PyXAB draws the axis of each split from the global generator.
        self._tree = self.algorithm(domain=[[0, 1] for _ in self.box.parameters])
        self._tickets = count()
        self._paths: dict[int, list[Any]] = {}

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        ticket = next(self._tickets)
        point = self._tree.pull(ticket)
        self._paths[ticket] = self._tree.path
        return Choice(self.box.at(point), "explore", ticket=ticket)

    def learn(self, choice: Choice, reward: float) -> None:
        # PyXAB credits its latest pull, so a delayed reward has to bring its own path back.
        self._tree.path = self._paths.pop(choice.ticket)
        self._tree.receive_reward(choice.ticket, self.low + reward * (self.high - self.low))


class PyXabVhct(PyXabHct):
    algorithm = VHCT


class GridThompson(Peer):
    """Gaussian Thompson sampling on the centres of 20 to 32 equal cells.

    The noise variance is pooled over the cells, so it needs no scale. Every step has a draw of its
    own, from a posterior that is brought up to date each time the steps have grown by 1%.
    """

    def __init__(self, world: Environment, seed: int) -> None:
        super().__init__(world)
        dimensions = len(self.box.parameters)
        side = math.ceil(20 ** (1 / dimensions))
        points = product((np.arange(side) + 0.5) / side, repeat=dimensions)
        self._choices = [
            Choice(self.box.at([float(x) for x in point]), "explore", ticket=cell)
            for cell, point in enumerate(points)
        ]
        self._pulls = [0] * len(self._choices)
        self._totals = [0.0] * len(self._choices)
        self._squares = 0.0
        self._rng = np.random.default_rng(seed)
        self._drawn: list[int] = []

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        if not self._drawn:
            self._drawn = self._draw()
        return self._choices[self._drawn.pop()]

    def learn(self, choice: Choice, reward: float) -> None:
        self._pulls[choice.ticket] += 1
        self._totals[choice.ticket] += reward
        self._squares += reward * reward

    def _draw(self) -> list[int]:
        pulls = np.array(self._pulls)
        if pulls.min() < 2:
            return list(range(len(pulls)))
        means = np.array(self._totals) / pulls
        variance = max(self._squares - pulls @ means**2, 1e-12) / (pulls.sum() - len(pulls))
        luck = self._rng.standard_normal((1 + pulls.sum() // 100, len(pulls)))
        return list((means + luck * np.sqrt(variance / pulls)).argmax(axis=1).tolist())
