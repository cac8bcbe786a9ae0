"""The policy's face: steps go out in runs and rounds, and rewards find their way back."""

import math
from collections.abc import Sequence, Set
from typing import cast

from msgspec import msgpack

from stream_agent.policies.base import (
    Choice,
    Measured,
    NoOptions,
    Policy,
    Preview,
    SearchesSafely,
    TakesAnyArm,
    TakesPreviews,
    TreeReport,
    WeighsRewards,
)
from stream_agent.policies.hct_auto import search, snapshot
from stream_agent.policies.hct_auto.evidence import RoundNoise
from stream_agent.policies.hct_auto.knowledge import MAX_SITES, Knowledge
from stream_agent.policies.hct_auto.leaves import tree_report
from stream_agent.policies.hct_auto.outlook import outlook
from stream_agent.policies.hct_auto.rounds import (
    PlannedProbe,
    Role,
    RoundPlan,
    SiteRun,
    lay_out,
    lay_out_beside,
)
from stream_agent.policies.hct_auto.schedule import MAX_OPEN_ROUNDS, RoundSchedule
from stream_agent.policies.hct_auto.watch import LeaderWatch
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arm, Box, Setting

_UNWATCHED = 4
"""The steps after a probe that may still show it, even where no carry-over has been noticed."""
_PREVIEWED = 4
"""Once the search is so many times as old as its wait for results, previews add little but bias."""


class HctAuto(Policy[Box, NoOptions], TakesAnyArm, WeighsRewards, SearchesSafely, TakesPreviews):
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
    state_version = 2

    def __init__(self, space: Box, options: NoOptions, seed: int, state: bytes | None) -> None:
        if state is None:
            saved = snapshot.SearchSnapshot(space, Knowledge(Rng(seed)), RoundSchedule([[]]))
        else:
            saved = snapshot.read(state, space)
        self._box, self._known = space, saved.known
        self._schedule, self._paired = saved.schedule, saved.paired
        if state is None:
            self._lay_out(RoundPlan(search.begin(space, self._known)), pending=0)
        elif saved.box != space:
            self._start_new_round()
            self._known.move(saved.box, space)
            self._known.watch.restart()
        self._best = self._setting(self._known.leader)
        self._choice: Choice | None = None

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        schedule = self._schedule
        if not schedule.left:
            if schedule.is_played_out:
                self._plan_round()
            schedule.ticket += 1
            schedule.left, self._choice = schedule.runs[schedule.ticket].length, None
        schedule.left -= 1
        schedule.step += 1
        if self._choice is None:
            site = schedule.runs[schedule.ticket].site
            if site == self._known.leader:
                self._choice = Choice(self._best, "exploit", ticket=schedule.ticket)
            else:
                self._choice = Choice(self._setting(site), "explore", ticket=schedule.ticket)
        return self._choice

    @property
    def is_paired(self) -> bool:
        return self._paired

    def pair(self, is_paired: bool) -> None:
        known, schedule = self._known, self._schedule
        self._start_new_round()
        self._paired = is_paired
        # Steps that are paired have another noise than steps that follow each other.
        known.noise = RoundNoise(known.noise.jumps, known.noise.pairs)
        known.noise.doubt(5)
        known.counted, known.watch, known.past = 0, LeaderWatch(), []
        if not schedule.step:
            self._lay_out(
                RoundPlan([PlannedProbe(site, 2) for site in range(1, len(known.sites))]), 0
            )

    def impose(self, arm: Arm) -> Choice:
        if len(self._schedule.rounds) > MAX_OPEN_ROUNDS:
            self._absorb()
        box = self._box
        site, comparable = self._known.site_for(box.locate(box.at(box.locate(cast(Setting, arm)))))
        ticket = self._schedule.impose(site, Role.PROBE if comparable else Role.SETTLE)
        return Choice(arm, "explore", ticket=ticket)

    def learn(self, choice: Choice, reward: float) -> None:
        self.learn_many(choice, reward, 1)

    def learn_many(self, choice: Choice, mean: float, count: int) -> None:
        run = self._close(choice, mean)
        if run is None:
            return
        if self._paired:
            run.lead(mean, count)
            self._watch(run, run.site, mean, count)
        else:
            weight = self._known.weight(count)
            run.weigh(mean, weight)
            if run.role is Role.HOLD or run.pulls > _UNWATCHED + 2 * self._known.noise.settling:
                self._watch(run, run.site, mean, weight)
            if run.role is Role.PROBE and run.closed == run.length and self._is_upset(run):
                self._start_new_round(run)

    def learn_pair(self, choice: Choice, probe: Measured, best: Measured) -> None:
        run = self._close(choice, probe.mean if probe.count else None)
        if run is None or run.beside is None or not best.count:
            return
        leader = self._known.sites[run.beside]
        leader.pulls += 1
        leader.total += best.mean
        run.lead(best.mean, best.count)
        if probe.count:
            count = 1 / (1 / probe.count + 1 / best.count)
            run.weigh(probe.mean - best.mean, self._known.weight(count))
        self._watch(run, run.beside, best.mean, best.count)

    @property
    def wants_previews(self) -> bool:
        schedule, memory = self._schedule, self._known.memory
        return schedule.is_played_out and memory.age(schedule.step) < _PREVIEWED * schedule.pending

    def preview(self, previews: Sequence[Preview]) -> None:
        self._schedule.previews = list(previews)

    def abandon(self, choice: Choice) -> None:
        self._close(choice, None)

    def best(self) -> Setting:
        return self._best

    def report(self) -> TreeReport:
        return tree_report(self._box, self._known, self._schedule.runs.values())

    def snapshot(self) -> bytes:
        saved = snapshot.SearchSnapshot(self._box, self._known, self._schedule, self._paired)
        return msgpack.encode(saved)

    def describe(self) -> list[str]:
        axes = self._box.parameters
        first = ", ".join(f"{name}={value:g}" for name, value in self._best.items())
        limits = [
            f"{name} within {axis.max_change:g}" for name, axis in axes.items() if axis.max_change
        ]
        reach = (
            f"keeps {' and '.join(limits)} of the best so far"
            if limits
            else "may try any value in range"
        )
        return [
            f"It starts at {first}, and {reach}.",
            "It plays the best setting so far on most steps, and probes others in between.",
            "With little noise it nears the top of a smooth curve in about "
            f"{150 * len(axes)} steps; noisy rewards take thousands.",
            f"It follows an optimum that moves, and keeps at most {MAX_SITES} settings.",
        ]

    def _close(self, choice: Choice, reward: float | None) -> SiteRun | None:
        """Count a step in its run's totals, and return the run."""
        run = self._schedule.runs.get(choice.ticket)
        if run is not None:
            run.closed += 1
            if reward is not None:
                run.pulls += 1
                run.total += reward
        elif reward is not None:
            # Its round could not wait any longer, so there is nothing left to compare it with.
            self._known.count(self._box.locate(cast(Setting, choice.arm)), 1, reward)
        return run

    def _is_upset(self, probe: SiteRun) -> bool:
        """Whether a setting that was thought worse has plainly paid more than the leader does."""
        site, watch = self._known.sites[probe.site], self._known.watch
        if not site.is_behind or watch.level is None or probe.ticket < 0:
            return False
        return probe.mean > watch.level + 4 * math.sqrt(watch.noise / probe.weight + watch.doubt)

    def _watch(self, run: SiteRun, site: int, reward: float, weight: float) -> None:
        """If the leader's rewards have shifted, break off the round and check the curve."""
        known, watch = self._known, self._known.watch
        played = known.sites[site]
        if site != known.leader:
            # A long probe must not hide a shift, and its gain is known well enough to allow for.
            if played.variance is None or 100 * played.variance * weight > watch.noise:
                return
            reward -= played.gain
        if run.ticket < 0 or not watch.is_alarmed_by(reward, weight, run.ticket):
            return
        watch.restart()
        if known.noise.is_sluggish:
            return
        # Later rounds that still wait for rewards lie wholly after the shift, and so stay sound.
        last = next(runs[-1].ticket for runs in self._schedule.rounds if run in runs)
        for each in self._schedule.runs.values():
            if watch.calm_ticket <= each.ticket <= last:
                each.role = Role.SETTLE
        self._start_new_round(run)
        known.memory.suspect(run.start + run.closed, cost=min(5.0, watch.false_alarms))
        watch.false_alarms += 1

    def _start_new_round(self, seen: SiteRun | None = None) -> None:
        """Wait no longer for any round, or for those up to a run where a change was `seen`."""
        self._schedule.cut()
        self._absorb(self._schedule.ticket if seen is None else seen.ticket)

    def _absorb(self, up_to: float = -math.inf) -> None:
        for runs in self._schedule.take_finished(up_to):
            self._known.absorb(runs, self._paired)

    def _plan_round(self) -> None:
        schedule = self._schedule
        pending = schedule.pending
        self._absorb()
        awaited, previews, schedule.previews = list(schedule.runs.values()), schedule.previews, []
        ahead = outlook(self._known, awaited, previews, self._paired, schedule.step)
        fit = search.Search(self._box, self._known, schedule.step, self._paired, ahead)
        self._lay_out(fit.plan(pending, awaited), pending)
        self._best = self._setting(self._known.leader)

    def _lay_out(self, plan: RoundPlan, pending: int) -> None:
        leader, settling = self._known.leader, int(self._known.noise.settling)
        if self._paired:
            self._schedule.extend(*lay_out_beside(leader, plan, pending))
        else:
            self._schedule.extend(*lay_out(leader, plan, settling, pending))

    def _setting(self, site: int) -> Setting:
        return self._box.at(self._known.sites[site].point)
