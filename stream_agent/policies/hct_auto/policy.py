"""The policy's face: steps go out in runs and rounds, and rewards find their way back."""

from collections.abc import Sequence, Set
from typing import cast

from msgspec import Struct, msgpack

from stream_agent.policies.base import Choice, NoOptions, Policy, TakesAnyArm, TreeReport
from stream_agent.policies.hct_auto.evidence import Comparisons
from stream_agent.policies.hct_auto.leaves import tree_report
from stream_agent.policies.hct_auto.rounds import Probe, Run, lay_out, round_length
from stream_agent.policies.hct_auto.search import MAX_SITES, Knowledge, Search
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arm, Box, Setting

MAX_OPEN_ROUNDS = 16
"""Past this, the oldest round is learned from as it stands."""


class _Snapshot(Struct, array_like=True):
    known: Knowledge
    rounds: list[list[Run]] = []
    ticket: int = 0
    left: int = 0
    compared_sites: int = 0
    comparisons: bytes = b""


_DECODER = msgpack.Decoder(_Snapshot)


class HctAuto(Policy[Box, NoOptions], TakesAnyArm):
    """Plays the best setting so far, and between its runs probes those that may be better.

    >>> from stream_agent.policies.spaces import Parameter
    >>> policy = HctAuto(Box({"size": Parameter(min=1, max=64, step=1)}), NoOptions(), 0, None)
    >>> for _ in range(200):
    ...     choice = policy.choose()
    ...     policy.learn(choice, 1 - ((choice.arm["size"] - 20) / 64) ** 2)
    >>> policy.best()
    {'size': 20}
    """

    space_type = Box

    def __init__(self, space: Box, options: NoOptions, seed: int, state: bytes | None) -> None:
        saved = _Snapshot(Knowledge(Rng(seed))) if state is None else _DECODER.decode(state)
        self._box = space
        self._known = saved.known
        self._comparisons = Comparisons(saved.comparisons, saved.compared_sites)
        self._search = Search(space, self._known, self._comparisons)
        # Oldest first. The last holds only its opening runs, as the rest of it is not planned yet.
        self._rounds = saved.rounds or [[]]
        self._runs = {run.ticket: run for runs in self._rounds for run in runs}
        self._left = saved.left
        if state is None:
            self._schedule(self._search.begin(), length=0, pending=0)
            self._left = self._runs[0].length
        self._best = self._setting(self._known.leader)
        self._choice = self._choice_for(self._runs[saved.ticket])

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        if not self._left:
            ticket = self._choice.ticket + 1
            if ticket not in self._runs:
                self._plan_round()
            self._left = self._runs[ticket].length
            self._choice = self._choice_for(self._runs[ticket])
        self._left -= 1
        return self._choice

    def impose(self, arm: Arm) -> Choice:
        return Choice(arm, "explore", ticket=-1)

    def learn(self, choice: Choice, reward: float) -> None:
        run = self._runs.get(choice.ticket)
        if run is None:
            # Its round could not wait any longer, so there is nothing left to compare it with.
            self._search.count(self._box.locate(cast(Setting, choice.arm)), 1, reward)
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
        return tree_report(self._box, self._known, self._runs.values())

    def snapshot(self) -> bytes:
        place = self._choice.ticket, self._left
        comparisons = len(self._comparisons.scores), self._comparisons.pack()
        return msgpack.encode(_Snapshot(self._known, self._rounds, *place, *comparisons))

    def describe(self) -> list[str]:
        return [
            "It starts in the middle of each range, and may try any value up to the ends.",
            "It plays the best setting so far on most steps, and probes others in between.",
            "With little noise it nears the top of a smooth curve in about "
            f"{150 * len(self._box.parameters)} steps; noisy rewards take thousands.",
            f"It keeps at most {MAX_SITES} settings.",
        ]

    def _plan_round(self) -> None:
        pending = sum(run.length - run.closed for run in self._runs.values())
        self._absorb_rounds()
        step = self._planned_steps()
        length = round_length(step, pending)
        self._schedule(self._search.plan(step, length, list(self._runs.values())), length, pending)
        self._best = self._setting(self._known.leader)

    def _absorb_rounds(self) -> None:
        """Learn from whole rounds only: the rewards that come first are seldom a fair sample."""
        *played, opening = self._rounds
        overdue = len(self._rounds) - MAX_OPEN_ROUNDS
        self._rounds = []
        for index, runs in enumerate(played):
            if index < overdue or all(run.closed == run.length for run in runs):
                self._search.absorb(runs)
                for run in runs:
                    del self._runs[run.ticket]
            else:
                self._rounds.append(runs)
        self._rounds.append(opening)

    def _schedule(self, probes: Sequence[Probe], length: int, pending: int) -> None:
        settling = int(self._known.noise.settling)
        closing, opening = lay_out(self._known.leader, probes, settling, length, pending)
        step = self._planned_steps()
        for ticket, run in enumerate(closing + opening, max(self._runs, default=-1) + 1):
            run.ticket, run.start = ticket, step
            self._runs[ticket] = run
            step += run.length
        self._rounds[-1] += closing
        self._rounds.append(opening)

    def _planned_steps(self) -> int:
        return max((run.start + run.length for run in self._rounds[-1]), default=0)

    def _choice_for(self, run: Run) -> Choice:
        if run.site == self._known.leader:
            return Choice(self._best, "exploit", ticket=run.ticket)
        return Choice(self._setting(run.site), "explore", ticket=run.ticket)

    def _setting(self, site: int) -> Setting:
        return self._box.at(self._known.sites[site].point)
