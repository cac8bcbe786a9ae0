"""Runs, and their order within a round.

A round is three short runs of the last leader, which measure drift; the new leader; each probe,
with a return to the leader after it; and a long rest on the leader. Where probes are played
beside the leader, it is each probe twice, and a rest. While noise hides all else, it is *brisk*:
the probes follow each other, between short runs of the leader.
"""

from collections.abc import Sequence
from enum import IntEnum
from statistics import median_low
from typing import NamedTuple

from msgspec import Struct

REST_SHARE = 0.4
"""The least part of a round that is rest, so that carry-over can be told from drift."""


class Role(IntEnum):
    """What a run is for."""

    HOLD = 0
    """The leader, long after any switch."""
    LEAD = 1
    """The leader, just before the first probe."""
    PROBE = 2
    RETURN = 3
    """The leader, just after a probe."""
    SETTLE = 4
    """Steps after a switch that may still show the setting before it, and so are not compared."""


class PlannedProbe(NamedTuple):
    """A point to compare with the leader, by its index, and for how long."""

    point: int
    steps: int


class RoundPlan(NamedTuple):
    """The sites that a round probes, and about how many steps it lasts."""

    probes: Sequence[PlannedProbe]
    length: int = 0
    is_brisk: bool = True


class SiteRun(Struct, array_like=True, gc=False):
    """Consecutive steps at one site, and the rewards that they have brought so far.

    A step of the usual number of rewards has a weight of 1. In a run that is played `beside`
    another site, what is weighed is each step's lead over that site.
    """

    site: int
    length: int
    role: Role
    ticket: int = 0
    start: int = 0
    closed: int = 0
    pulls: int = 0
    total: float = 0.0
    last: float = 0.0
    jumps: float = 0.0
    """The sum of squared differences between successive rewards, which drift hardly touches."""
    weight: float = 0.0
    weighted: float = 0.0
    last_weight: float = 0.0
    beside: int | None = None
    led: tuple[int, float] = (0, 0.0)
    """Where probes get a share: the number and the sum of the rewards that the leader had."""

    @property
    def mean(self) -> float:
        return self.weighted / self.weight

    @property
    def leader(self) -> int:
        """Where probes get a share: the site that had the rest of the traffic."""
        return self.site if self.beside is None else self.beside

    def lead(self, mean: float, count: int) -> None:
        self.led = self.led[0] + count, self.led[1] + count * mean

    def weigh(self, value: float, weight: float) -> None:
        """Take in what one step showed."""
        if self.weight:
            self.jumps += 2 * (value - self.last) ** 2 / (1 / weight + 1 / self.last_weight)
        self.last, self.last_weight = value, weight
        self.weight += weight
        self.weighted += weight * value


def round_length(age: int, pending: int, is_brisk: bool = False) -> int:
    """About how many steps the next round lasts.

    Rounds grow while the curve holds still, so that planning costs ever less a step. They also grow
    with the choices that are pending, so that few rounds are open at once whatever the delay.
    """
    return int(max(4 if is_brisk else 10, min(age / 10, 12 * age**0.5), pending / 4))


def lay_out(
    leader: int, plan: RoundPlan, settling: int, pending: int
) -> tuple[list[SiteRun], list[SiteRun]]:
    """The runs that finish this round, and those that open the next one.

    The opening runs are played before the next plan is made. They outlast the `pending` choices,
    within reason, so that the plan has this round's rewards.
    """
    probes, length, is_brisk = plan
    if is_brisk:
        steps = max(1, (length - sum(probe.steps for probe in probes)) // 3)
        lead, hold, opener = (SiteRun(leader, steps, r) for r in (Role.LEAD, Role.HOLD, Role.HOLD))
        return [lead, *(SiteRun(*probe, Role.PROBE) for probe in probes), hold], [opener]
    runs: list[SiteRun] = []

    def switch(site: int, steps: int, role: Role) -> None:
        if settling:
            runs.append(SiteRun(site, settling, Role.SETTLE))
        runs.append(SiteRun(site, steps, role))

    lengths = [probe.steps for probe in probes] or [1]
    switch(leader, lengths[0], Role.LEAD)
    for probe, following in zip(probes, [*lengths[1:], 1], strict=False):
        switch(probe.point, probe.steps, Role.PROBE)
        switch(leader, max(probe.steps, following), Role.RETURN)

    typical = median_low(lengths)
    opening = [SiteRun(leader, typical, Role.HOLD) for _ in range(3)]
    wait = min(pending, length // 2) - 3 * typical
    if wait > 0:
        opening.insert(0, SiteRun(leader, wait, Role.HOLD))

    used = sum(run.length for run in runs + opening)
    rest = max(3, typical, length - used, int(REST_SHARE * length))
    if rest >= 6:
        # Carry-over that has not been noticed yet must not pass for drift.
        runs.append(SiteRun(leader, rest // 2, Role.SETTLE))
        rest -= rest // 2
    runs.append(SiteRun(leader, rest, Role.HOLD))
    return runs, opening


def lay_out_beside(
    leader: int, plan: RoundPlan, pending: int
) -> tuple[list[SiteRun], list[SiteRun]]:
    """The same, for probes that get a share of the traffic while the leader has the rest.

    Each probe is played in two halves, apart from each other, so that they fall on different hosts
    or customers. The gap between the halves then measures all the luck that a probe is open to.
    """
    probes, length, _ = plan
    # A new leader plays alone first, so that no probe is ever two changes from the last one.
    runs = [SiteRun(leader, 1, Role.HOLD)] if length else []
    for _ in range(2):
        runs += [
            SiteRun(site, (steps + 1) // 2, Role.PROBE, beside=leader) for site, steps in probes
        ]
        runs.append(SiteRun(leader, 1, Role.HOLD))
    runs[-1].length = max(1, length - sum(run.length for run in runs))
    return runs, [SiteRun(leader, max(1, min(pending, length // 2)), Role.HOLD)]
