"""The policy's face: steps go out in runs and rounds, and rewards find their way back."""

import math
from collections.abc import Sequence, Set

import msgspec
from msgspec import Struct

from stream_agent.policies.base import Choice, Leaf, NoOptions, Policy, TreeReport
from stream_agent.policies.hct_auto import cube
from stream_agent.policies.hct_auto.evidence import Comparisons, Run
from stream_agent.policies.hct_auto.search import Knowledge, Search, Site
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Box, Setting

MAX_OPEN_ROUNDS = 20
GROW = 10
ROOT = 12
MINL = 10


class _State(Struct, array_like=True):
    known: Knowledge
    rounds: list[list[Run]]
    ticket: int
    left: int
    planned: int
    compared: int = 0
    comparisons: bytes = b""


_DECODER = msgspec.msgpack.Decoder(_State)


class HctAuto(Policy[Box, NoOptions]):
    """Plays the best setting so far, and between its runs probes those that may be better."""

    space_type = Box

    def __init__(self, space: Box, options: NoOptions, seed: int, state: bytes | None) -> None:
        self._box = space
        if state is None:
            centre = cube.locate(space, space.at([0.5] * len(space.parameters)))
            saved = _State(Knowledge(Rng(seed), [Site(centre)]), [[]], -1, 0, 0)
        else:
            saved = _DECODER.decode(state)
        self._known = saved.known
        self._search = Search(space, saved.known, Comparisons(saved.comparisons, saved.compared))
        self._rounds = saved.rounds
        self._runs = {run.ticket: run for runs in saved.rounds for run in runs}
        self._left = saved.left
        self._planned = saved.planned
        self._best = self._setting(saved.known.leader)
        if state is None:
            self._schedule(self._opening(), 0, 0)
        self._choice = self._choice_for(self._runs[max(0, saved.ticket)])
        if state is None:
            self._left = self._runs[0].length

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        if not self._left:
            self._start_run()
        self._left -= 1
        return self._choice

    def learn(self, choice: Choice, reward: float) -> None:
        run = self._runs.get(choice.ticket)
        if run is None:
            assert isinstance(choice.arm, dict)
            sites = self._known.sites
            site = sites[cube.nearest([s.point for s in sites], cube.locate(self._box, choice.arm))]
            site.pulls += 1
            site.total += reward
            return
        if run.pulls:
            jump = reward - run.last
            run.jumps += jump * jump
        run.last = reward
        run.total += reward
        run.pulls += 1
        run.closed += 1

    def abandon(self, choice: Choice) -> None:
        if run := self._runs.get(choice.ticket):
            run.closed += 1

    def best(self) -> Setting:
        return self._best

    def report(self) -> TreeReport:
        sites = self._known.sites
        pulls = [site.pulls for site in sites]
        total = sum(site.total for site in sites)
        for run in self._runs.values():
            pulls[run.site] += run.pulls
            total += run.total
        count = max(1, sum(pulls))
        level = (total - sum(n * site.gain for n, site in zip(pulls, sites, strict=True))) / count
        leaves = []
        for cell in cube.cells([site.point for site in sites]):
            site = sites[cell.site]
            mean = min(1.0, max(0.0, level + site.gain))
            margin = 1.0
            if site.variance is not None and pulls[cell.site]:
                margin = 2 * math.sqrt(site.variance + self._known.noise.variance / count)
            low, high = self._box.at(cell.low), self._box.at(cell.high)
            leaves.append(
                Leaf(
                    pulls=pulls[cell.site],
                    mean=mean if pulls[cell.site] else None,
                    low=max(0.0, mean - margin),
                    high=min(1.0, mean + margin),
                    arm=self._setting(cell.site),
                    cell={name: (low[name], high[name]) for name in low},
                    depth=cell.depth,
                )
            )
        return TreeReport(
            nodes=2 * len(leaves) - 1, depth=max(leaf.depth for leaf in leaves), leaves=leaves
        )

    def snapshot(self) -> bytes:
        comparisons = self._search.comparisons
        state = _State(
            self._known,
            self._rounds,
            self._choice.ticket,
            self._left,
            self._planned,
            len(comparisons.scores),
            comparisons.pack(),
        )
        return msgspec.msgpack.encode(state)

    def _opening(self) -> list[tuple[int, int]]:
        sites = self._known.sites
        dimensions = len(self._box.parameters)
        origin = tuple(self._known.rng.uniform() for _ in range(dimensions))
        for index in range(3 + 2 * dimensions):
            point = cube.locate(self._box, self._box.at(cube.sweep(origin, index)))
            if all(point != site.point for site in sites):
                sites.append(Site(point))
        return [(site, 1) for site in range(1, len(sites))]

    def _start_run(self) -> None:
        ticket = self._choice.ticket + 1
        if ticket not in self._runs:
            self._start_round()
        run = self._runs[ticket]
        self._left = run.length
        self._choice = self._choice_for(run)

    def _start_round(self) -> None:
        pending = sum(run.length - run.closed for run in self._runs.values())
        for runs in self._rounds[:-1]:
            if len(self._rounds) > MAX_OPEN_ROUNDS or all(r.closed == r.length for r in runs):
                self._search.absorb(runs)
                self._rounds.remove(runs)
                for run in runs:
                    del self._runs[run.ticket]
        step = self._planned
        length = int(max(MINL, min(step / GROW, ROOT * math.sqrt(step)), pending / 2))
        probes = self._search.plan(step, length, list(self._runs.values()))
        self._best = self._setting(self._known.leader)
        self._schedule(probes, length, pending)

    def _schedule(self, probes: Sequence[tuple[int, int]], length: int, pending: int) -> None:
        leader = self._known.leader
        layout = []
        before = 1
        for site, steps in probes:
            layout += [(leader, max(before, steps)), (site, steps)]
            before = steps
        layout.append((leader, before))
        used = sum(steps for _, steps in layout)
        layout.append((leader, max(3, length - used, min(pending, length // 2))))
        first = max(self._runs, default=-1) + 1
        runs = [
            Run(ticket, site, steps, site != leader)
            for ticket, (site, steps) in enumerate(layout, first)
        ]
        self._runs.update((run.ticket, run) for run in runs)
        self._planned += sum(run.length for run in runs)
        self._rounds[-1] += runs[:-1]
        self._rounds.append(runs[-1:])

    def _choice_for(self, run: Run) -> Choice:
        if run.probe:
            return Choice(self._setting(run.site), "explore", ticket=run.ticket)
        return Choice(self._best, "exploit", ticket=run.ticket)

    def _setting(self, site: int) -> Setting:
        return self._box.at(self._known.sites[site].point)
