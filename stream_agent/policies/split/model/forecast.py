"""What the model expects of an arm in the next step, and whether results contradict that."""

from collections.abc import Iterable, Sequence
from math import exp, log

from msgspec import Struct

from stream_agent.policies.split.model.arm import DEPTH, Belief
from stream_agent.policies.split.model.changes import log_chance, possible
from stream_agent.policies.split.model.course import QUICK_STEPS, SLOW_STEPS
from stream_agent.policies.split.model.model import MOST_WORTH, LevelModel

_WORTH_GROWTH = 0.2
"""As in UCB, the lasting part is worth more to know with the logarithm of the run's length."""

_ONSET = 0.61
"""The weight of the chance that a spell begins in the next step."""

_FAILED_SHARE = 0.2
"""The most for an arm that has failed, until it is seen to be back. Bad news can be slow."""

_PLAIN = 9.0
"""Trials plainly contradict a forecast when any other level explains them e^9 times as well."""


class Prospect(Struct, gc=False):
    """One arm's, on the learned range, if it gets hardly any traffic."""

    belief: Belief
    mean: float
    variance: float
    """Of the mean."""
    noise: float
    """The variance of a single reward."""
    level: float
    doubt: float
    """With `level`: if it is steady. This is the variance of the parts that are worth knowing."""
    slope: float
    """What it loses between no traffic and all of it."""
    ramp: float
    limit: float
    """Both are shares. It gets no more than `ramp`, and past `limit` it earns `risk` less."""
    risk: float
    caution: float = 0.0
    """What `mean` has had taken off for spells that this arm has not shown."""

    def lift(self, by: float) -> None:
        """Take it to be so much better than its own trials say."""
        self.mean += by
        self.level += by


def prospects(
    model: LevelModel, arms: Iterable[Belief], phases: Sequence[int], lag: float
) -> list[Prospect]:
    """`lag` is how many of the model's steps its news comes late."""
    slow, quick = exp(-lag / SLOW_STEPS), exp(-lag / QUICK_STEPS)
    lasting, traffic = _WORTH_GROWTH * log(2 + model.readings), model.traffic
    cycle = model.phases.effect(phases, model.common_cycles)[0] if phases else 0.0
    relapses, found = sum([arm.limit.relapses for arm in model.arms.values()]), []
    for arm in arms:
        course, changes, limit, slope = arm.course, arm.changes, arm.limit, arm.slope.value
        shift, spell = changes.shift, changes.spell
        level = course.lasting + slow * course.slow + quick * course.quick
        variance, doubt = course.variance, course.weighed_variance(lasting, slow)
        unit = arm.unit(level - slope * arm.share, variance)
        if phases:
            effect, unsure = arm.phases.effect(phases, model.own_cycles)
            level += unit * (cycle + effect)
            doubt, variance = doubt + unsure, variance + unsure
        noise, is_up = unit * unit, 1 - spell.chance
        up = level + shift.mean * min(1.0, shift.chance / is_up)
        fall = up - slope * arm.share - spell.mean
        fall = spell.chance * fall if fall > 0 else 0.0
        variance *= noise
        variance += shift.chance * (shift.variance + (1 - shift.chance) * shift.mean * shift.mean)
        variance += fall * fall * is_up / (spell.chance + 1e-300)
        onset = is_up * _ONSET * model.hazards.of_spell(changes) * (1 - DEPTH) * up
        found.append(
            Prospect(
                arm,
                up - fall - onset,
                variance,
                noise,
                level - onset,
                doubt * noise + 1e-30,
                slope,
                min(limit.ramp, _FAILED_SHARE) if arm.has_failed else limit.ramp,
                limit.trials / traffic,
                limit.risk(relapses) * abs(up) if limit.blame else 0.0,
                onset / (1 + changes.spells),
            )
        )
    return found


def contradicts(model: LevelModel, expected: Prospect, count: float, total: float) -> bool:
    """Whether these trials, on the learned range, are plainly not what the arm should give."""
    arm = expected.belief
    mean, variance = arm.changes.spell.mean, arm.changes.spell.variance
    if arm.changes.spell.chance <= 0.5:
        own, flickers = arm.course.variance, model.variances[3] + model.variances[7]
        mean = arm.inside(expected.level - expected.slope * arm.share, own)
        variance = (own + model.common.variance + flickers) * expected.noise
    worth = min(MOST_WORTH, count / arm.dispersion)
    good = worth * min(1.0, max(0.0, total / count))
    usual = log_chance(possible(mean), variance, worth, good)
    return log_chance(0.5, 1 / 8, worth, good) - usual > _PLAIN
