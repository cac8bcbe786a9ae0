"""HCT, the High Confidence Tree: optimistic search of a box when rewards depend on the past.

From the extended abstract "'God Doesn't Play Dice with the World': Time to Move Beyond i.i.d.
Assumption". docs/papers.md has the formulas, and where we depart from the printed ones.

Each phase splits the most promising leaf, then plays every leaf in one unbroken run until its mean
is as certain as its cell is small. Long runs let the effect of earlier settings wear off.

>>> [pulls_needed(depth, 3, rho=0.5) for depth in (1, 2, 3)]
[59, 235, 940]
"""

import math
from collections.abc import Set
from typing import Annotated, cast

from msgspec import Meta, Struct, msgpack

from stream_agent.policies.base import Choice, Leaf, Policy, TakesAnyArm, TreeReport
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arm, Box, Setting
from stream_agent.protocol.messages import Reason

# A node's number has one bit for each level, and must fit a ticket.
_MAX_DEPTH = 48
# With nothing to measure, the tree is looked at again after this many steps.
_IDLE_RUN = 16
# The ticket of a setting that the tree did not choose. No node has this number.
_IMPOSED = 0


class HctOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Within a cell at depth h the mean varies by at most `nu`·`rho`^h.

    `tau` bounds how far the past can move the sum of a run's rewards. `rho` defaults to
    2^(−1/D), the rate at which cells shrink with D parameters.
    """

    rho: Annotated[float, Meta(ge=0.1, lt=1)] | None = None
    nu: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    tau: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    max_nodes: Annotated[int, Meta(ge=3, le=4095)] = 255


def _confidence(tree_depth: int, rho: float) -> float:
    return math.log(9) + 2 * tree_depth * math.log(2 / rho**2)


def pulls_needed(depth: int, tree_depth: int, rho: float) -> int:
    """N(h, H) = ⌈ρ^(−2h)·(ln 9 + 2H·ln(2/ρ²))⌉."""
    return math.ceil(rho ** (-2 * depth) * _confidence(tree_depth, rho))


def optimism(depth: int, rho: float, nu: float, tau: float) -> float:
    """U − μ̂ = ((2√2 + ρ^h)·τ + ν)·ρ^h."""
    return ((2 * math.sqrt(2) + rho**depth) * tau + nu) * rho**depth


def _depth(node: int) -> int:
    return node.bit_length() - 1


def _cell(node: int, dimensions: int) -> list[list[float]]:
    """A node's range on each axis. The root is 1, and node n has children 2n and 2n + 1."""
    cell = [[0.0, 1.0] for _ in range(dimensions)]
    for level, bit in enumerate(f"{node:b}"[1:]):
        edges = cell[level % dimensions]
        edges[bit == "0"] = sum(edges) / 2
    return cell


class _Leaf(Struct, array_like=True, gc=False):
    node: int
    point: tuple[float, ...]
    count: int = 0
    total: float = 0.0
    pending: int = 0  # open choices that the phase waits for

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else -math.inf


class _TreeState(Struct):
    rng: Rng
    leaves: list[_Leaf]  # left to right; an inner node's U is only ever a leaf's, so none is kept
    best: tuple[float, ...]
    depth: int = 0  # H
    run_node: int = 0
    run_reason: Reason = "explore"
    run_left: int = 0


class Hct(Policy[Box, HctOptions], TakesAnyArm):
    """The paper's policy, with a cap on the size of the tree."""

    space_type = Box
    options_type = HctOptions

    def __init__(self, space: Box, options: HctOptions, seed: int, state: bytes | None) -> None:
        self._space = space
        self._options = options
        self._dimensions = len(space.parameters)
        self._rho: float = options.rho or 0.5 ** (1 / self._dimensions)
        if state is None:
            centre = (0.5,) * self._dimensions
            self._state = _TreeState(Rng(seed), [_Leaf(1, centre)], best=centre)
            self._split(self._state.leaves[0])
        else:
            self._state = msgpack.decode(state, type=_TreeState)
        self._index()

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        state = self._state
        if not state.run_left:
            leaf, state.run_reason, state.run_left = self._next_run()
            state.run_node = leaf.node
        state.run_left -= 1
        if state.run_reason == "explore":
            self._leaves[state.run_node].pending += 1
        return Choice(self._settings[state.run_node], state.run_reason, ticket=state.run_node)

    def impose(self, arm: Arm) -> Choice:
        return Choice(arm, "waiting", ticket=_IMPOSED)

    def learn(self, choice: Choice, reward: float) -> None:
        node = choice.ticket
        if node == _IMPOSED:
            node = self._node_of(cast(Setting, choice.arm))
        # A waiting pull can outlive its leaf, and says nothing of the children's settings.
        if leaf := self._leaves.get(node):
            leaf.count += 1
            leaf.total += reward
            leaf.pending -= choice.reason == "explore"

    def abandon(self, choice: Choice) -> None:
        if leaf := self._leaves.get(choice.ticket):
            leaf.pending -= choice.reason == "explore"

    def best(self) -> Setting:
        return self._best

    def report(self) -> TreeReport:
        leaves = [self._describe_leaf(leaf) for leaf in self._state.leaves]
        return TreeReport(nodes=2 * len(leaves) - 1, depth=self._state.depth, leaves=leaves)

    def snapshot(self) -> bytes:
        return msgpack.encode(self._state)

    def describe(self) -> list[str]:
        lines = ["Each phase halves the most promising cell, and plays each half in one long run."]
        for halvings in (2, 4, 6):
            depth = halvings * self._dimensions
            if 2 * depth + 1 > self._options.max_nodes:
                break
            needed = [pulls_needed(level, depth, self._rho) for level in range(1, depth + 1)]
            lines.append(
                f"Narrowing to 1/{2**halvings} of each range (depth {depth}) takes at least "
                f"{sum(needed) + needed[-1]:,} steps; a phase there lasts {2 * needed[-1]:,}."
            )
        lines.append(f"At {self._options.max_nodes} nodes it stops and plays the best setting.")
        return lines

    def _node_of(self, setting: Setting) -> int:
        """The leaf that plays a setting, or else the one whose cell holds it."""
        for node, played in self._settings.items():
            if played == setting:
                return node
        point, node = self._space.locate(setting), 1
        while node not in self._leaves:
            axis = _depth(node) % self._dimensions
            node = 2 * node + (point[axis] >= sum(_cell(node, self._dimensions)[axis]) / 2)
        return node

    def _next_run(self) -> tuple[_Leaf, Reason, int]:
        state = self._state
        needed = [pulls_needed(depth, state.depth, self._rho) for depth in range(state.depth + 1)]
        measured = True
        for leaf in state.leaves:
            missing = needed[_depth(leaf.node)] - leaf.count
            if missing > leaf.pending:
                return leaf, "explore", missing - leaf.pending
            measured &= missing <= 0
        best = max(state.leaves, key=lambda leaf: leaf.mean)
        if not measured:
            return best, "waiting", _IDLE_RUN

        if best.point != state.best:
            state.best, self._best = best.point, self._settings[best.node]
        if 2 * len(state.leaves) + 1 > self._options.max_nodes or state.depth == _MAX_DEPTH:
            return best, "exploit", max(_IDLE_RUN, len(state.leaves))
        self._split(max(state.leaves, key=self._upper_bound))
        self._index()
        return self._next_run()

    def _upper_bound(self, leaf: _Leaf) -> float:
        options = self._options
        return leaf.mean + optimism(_depth(leaf.node), self._rho, options.nu, options.tau)

    def _split(self, leaf: _Leaf) -> None:
        state = self._state
        children = []
        for node in (2 * leaf.node, 2 * leaf.node + 1):
            cell = _cell(node, self._dimensions)
            point = tuple(low + (high - low) * state.rng.uniform() for low, high in cell)
            children.append(_Leaf(node, point))
        place = state.leaves.index(leaf)
        state.leaves[place : place + 1] = children
        state.depth = max(state.depth, _depth(leaf.node) + 1)

    def _index(self) -> None:
        self._leaves = {leaf.node: leaf for leaf in self._state.leaves}
        self._settings = {leaf.node: self._space.at(leaf.point) for leaf in self._state.leaves}
        self._best = self._space.at(self._state.best)

    def _describe_leaf(self, leaf: _Leaf) -> Leaf:
        axes = zip(self._space.parameters.items(), _cell(leaf.node, self._dimensions), strict=True)
        cell = {name: (axis.at(low), axis.at(high)) for (name, axis), (low, high) in axes}
        low, high = 0.0, 1.0
        if leaf.count:
            # The part of U that is owed to noise. `scale` is ρ^h once the leaf has its N(h, H).
            scale = math.sqrt(_confidence(self._state.depth, self._rho) / leaf.count)
            radius = (2 * math.sqrt(2) + scale) * self._options.tau * scale
            low, high = max(low, leaf.mean - radius), min(high, leaf.mean + radius)
        return Leaf(
            arm=self._settings[leaf.node],
            cell=cell,
            depth=_depth(leaf.node),
            pulls=leaf.count,
            mean=leaf.mean if leaf.count else None,
            low=low,
            high=high,
        )
