"""The stored form of the policy, and how that of version 1 is read."""

from msgspec import Struct, convert, msgpack

from stream_agent.policies.hct_auto.evidence import Comparisons
from stream_agent.policies.hct_auto.knowledge import Knowledge
from stream_agent.policies.hct_auto.memory import Finding
from stream_agent.policies.hct_auto.rounds import SiteRun
from stream_agent.policies.hct_auto.schedule import RoundSchedule
from stream_agent.policies.spaces import Box, Parameter


class SearchSnapshot(Struct):
    """`box` holds the ranges to which the sites' points refer."""

    box: Box
    known: Knowledge
    schedule: RoundSchedule
    paired: bool = False


class _Version1(Struct, array_like=True):
    known: Knowledge
    rounds: list[list[SiteRun]]
    ticket: int
    left: int
    compared_sites: int
    comparisons: bytes


def read(state: bytes, box: Box) -> SearchSnapshot:
    """Version 1 does not name its ranges, which could not change, so they are taken from `box`."""
    fields = msgpack.decode(state)
    if isinstance(fields, dict):
        return convert(fields, SearchSnapshot)
    saved = convert(fields, _Version1)
    schedule = RoundSchedule(saved.rounds, saved.ticket, saved.left)
    for run in schedule.runs.values():
        run.weight, run.weighted, run.last_weight = run.pulls, run.total, 1.0
    playing = schedule.runs[saved.ticket]
    schedule.step = playing.start + playing.length - saved.left
    comparisons = Comparisons.of_likelihood(saved.comparisons, saved.compared_sites)
    saved.known.memory.findings = [
        Finding(min(runs[0].start for runs in saved.rounds), comparisons)
    ]
    ranges = {
        name: Parameter(axis.min, axis.max, axis.scale, axis.step)
        for name, axis in box.parameters.items()
    }
    return SearchSnapshot(Box(ranges), saved.known, schedule)
