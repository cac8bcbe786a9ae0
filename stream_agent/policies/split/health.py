"""What `split` says of an arm only when it is all but sure: it is down, or it depends on load."""

from collections.abc import Mapping
from math import sqrt

from stream_agent.policies.split.model.forecast import Prospect
from stream_agent.policies.split.model.model import LevelModel
from stream_agent.policies.split.model.scale import Reading, Span

_FAILING, _HARDLY = 0.5, 0.05
"""An arm is down below the first share of its usual reward, or of the second of the best arm's."""

_SURE = 3.0
"""In standard deviations."""

_RIPE = 0.02
"""An arm whose trials may yet earn this share more is not down."""

_SIGNS_OF_LOAD, _STRAY_SIGNS = 1.5, 0.5
"""It takes the first of all arms together. The second of each arm's may come by chance."""

_NOW_SECONDS = 3600.0


def is_current(lateness: float, step_seconds: float | None) -> bool:
    """Whether news that is so many steps late can be sure of anything now."""
    return lateness < max(2.0, _NOW_SECONDS / (step_seconds or 1.0))


def down(
    span: Span,
    prospects: Mapping[str, Prospect],
    lifetime: Mapping[str, Reading],
    unripe: Mapping[str, float],
) -> set[str]:
    """The arms that are failing, against their own past or the best arm's."""
    if not (width := span.width):
        return set()
    found, zero = set(), (span.zero - span.low) / width
    usuals = {n: (r.total / r.count - span.zero) / width for n, r in lifetime.items() if r.count}
    for name, usual in usuals.items():
        if usual > 0:  # A usual reward that rests on a few successes is not sure either.
            events = usual * lifetime[name].count / prospects[name].belief.dispersion
            usuals[name] = usual * max(0.0, 1 - _SURE / sqrt(events))
    least = _HARDLY * max(usuals.values(), default=0.0)
    for name, usual in usuals.items():
        if usual >= 0:
            if not (usual or least > 0):
                continue
            bar = zero + _FAILING * (usual if usual > least else least)
        else:  # A cost must have doubled, and gone halfway to the worst that has been seen.
            bar = zero + min(2 * usual, (usual - zero) / 2)
        expected = prospects[name]
        arm, spell = expected.belief, expected.belief.changes.spell
        own = lifetime[name]
        has_never_paid = (own.total / own.count - span.low) / width + _SURE**2 / own.count < bar
        is_down = spell.mean < bar and (arm.has_failed or (has_never_paid and spell.chance > 0.5))
        if not is_down and expected.level < bar:
            is_down = expected.level + _SURE * sqrt(arm.course.variance * expected.noise) < bar
        if is_down and unripe.get(name, 0.0) < _RIPE:
            found.add(name)
    return found


def load_bound(model: LevelModel, *, is_prompt: bool) -> tuple[str, ...]:
    """The arms whose reward depends on their share."""
    signs = [max(0.0, arm.limit.signs - _STRAY_SIGNS) for arm in model.arms.values()]
    has_limits = sum(signs) > _SIGNS_OF_LOAD
    # Where results come late, a change of share blurs the readings much as a slope would.
    return tuple(
        name
        for name, arm in model.arms.items()
        if (has_limits and arm.limit.signs > _STRAY_SIGNS) or (is_prompt and arm.slope.is_proven)
    )
