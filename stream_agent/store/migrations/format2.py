"""Format 2 kept a split experiment's means in its policy, and its gain as sums over blocks."""

from collections.abc import Iterator
from typing import Any

from msgspec import msgpack

from stream_agent.engine.experiment import Experiment
from stream_agent.engine.host.lessons import Lesson, Observed
from stream_agent.policies.weights import Trials
from stream_agent.stats.evidence import UNPAIRED, Contrast, Evidence, Sums, Unweighted

_WITH_FEATURES = b"context:"


def upgrade(experiment: Experiment) -> None:
    """Call it once all that was stored has been merged, and before the policy is built."""
    split = experiment.state.split
    if split is None or (gain := split.gain_of_format_2) is None:
        return
    evidence, stored = Evidence(), experiment.learner.stored
    if experiment.spec.policy_name == "split" and (snapshot := stored.snapshot()):
        if snapshot.startswith(_WITH_FEATURES):
            snapshot = msgpack.decode(snapshot.removeprefix(_WITH_FEATURES))["levels"]
        _take_means(evidence, msgpack.decode(snapshot)[1][0])
    arms = experiment.spec.sorted_arms
    for trials in _observed(stored.lessons):
        known = [each for each in trials if each.arm in arms]
        evidence.add_history([each for each in known if each.age is None])
        evidence.add([each for each in known if each.age is not None], arms, {}, {}, {})
    for arm, own in list(evidence.rewards.items()):
        _see(evidence, arm, own)
    scatter = max(0.0, gain["squared_errors"]) / max(1, gain["count"])
    evidence.earned, evidence.projected = (_contrast(gain[k], scatter) for k in ("real", "wished"))
    split.evidence, split.gain_of_format_2 = evidence, None
    experiment.restate()


def _take_means(evidence: Evidence, arms: dict[str, list[Any]]) -> None:
    """Arms that were offered for different requests can be compared only from now on."""
    table = {}
    for arm, sums in sorted(arms.items()):
        pulls, total, squares, requests, forecasts, weights, of_squares, errors, squared = sums[:9]
        evidence.rewards[arm] = Unweighted(pulls, total, squares - total * total / (pulls or 1))
        table[arm] = Sums(requests, forecasts, weights, errors, of_squares, squared)
    is_paired = len({sums.requests for sums in table.values()}) == 1
    has_history = any(sums[9] for sums in arms.values())
    evidence.tables[1 if is_paired and not has_history else UNPAIRED] = table


def _observed(lessons: list[bytes]) -> Iterator[list[Trials]]:
    for packed in lessons:
        for lesson in msgpack.decode(packed, type=list[Lesson]):
            if isinstance(lesson, Observed):
                yield lesson.trials


def _see(evidence: Evidence, arm: str, own: Unweighted) -> None:
    """The extremes were not kept, but they lie at least a standard deviation apart."""
    if own.pulls:
        mean, deviation = own.total / own.pulls, max(0.0, own.squared_errors / own.pulls) ** 0.5
        evidence.see(arm, max(0.0, mean - deviation), min(1.0, mean + deviation))


def _contrast(stored: list[Any], scatter: float) -> Contrast:
    (totals, counts), squared_errors, squared_weights, covers = stored
    uncovered = sum(needed - covered for needed, covered, _ in covers.values())
    usual = scatter * squared_weights
    return Contrast(
        sum(counts), sum(totals), squared_weights, squared_errors, usual, 0.0, uncovered
    )
