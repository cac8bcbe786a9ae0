"""Every check of a policy that publishes weights catches a policy with its fault."""

import itertools

import pytest
from msgspec.structs import replace

from examples.plugin.softmax import Softmax, Tally
from stream_agent.policies import Split
from stream_agent.policies.conformance import ConformanceError, checks

FAULTS = {}


def caught_by(check, complaint):
    def register(kind):
        FAULTS[check] = (kind, complaint)
        return kind

    return register


def ignoring(is_ignored):
    class Ignores(Softmax):
        def observe(self, trials):
            super().observe([each for each in trials if not is_ignored(each)])

    return Ignores


caught_by("learns_from_few_trials_many_and_late", "best")(ignoring(lambda each: each.age))
caught_by("learns_from_traffic_that_ignores_it", "best")(ignoring(lambda e: not e.probability))
caught_by("history_and_corrections_teach", "best")(ignoring(lambda each: not each.count))


@caught_by("same_seed_gives_same_weights", "differ")
class SharesACounter(Softmax):
    made = itertools.count(1)

    def __init__(self, space, options, seed, state):
        super().__init__(space, replace(options, temperature=next(self.made)), seed, state)


@caught_by("looking_changes_no_weight", "only look")
class LearnsFromAQuestion(Softmax):
    def jumped(self, arm, count, total):
        self.arms[arm].recent_pulls += count
        return False


@caught_by("restore_changes_no_weight", "differ")
class ForgetsItsSnapshot(Softmax):
    def __init__(self, space, options, seed, state):
        super().__init__(space, options, seed, None)


@caught_by("cold_start_tries_every_arm", "before any reward")
class Greedy(Softmax):
    def split(self, eligible=None):
        return Split({self.best(): 1.0})


@caught_by("empty_short_and_long_steps_are_harmless", "without trials")
class ResetsAfterAPause(Softmax):
    def advance(self, elapsed):
        if elapsed > 100:
            self.arms = {name: Tally() for name in self.arms}


@caught_by("only_eligible_arms_get_traffic", "may not")
class IgnoresEligibility(Softmax):
    def split(self, eligible=None):
        return super().split()


@caught_by("arms_may_come_go_and_move", "lost its pulls")
class KnowsArmsByPlace(Softmax):
    def __init__(self, space, options, seed, state):
        super().__init__(space, options, seed, state)
        if "new" in space.names:
            self.arms = dict(zip(self.arms, reversed(self.arms.values()), strict=True))


@caught_by("narrow_and_constant_rewards_are_harmless", "best")
class RoundsItsMeans(Softmax):
    def best(self):
        return max(self.arms, key=lambda name: round(self.arms[name].current, 2))


@caught_by("snapshot_stays_bounded", "bytes")
class KeepsAHistory(Softmax):
    def snapshot(self):
        return bytes(sum(tally.pulls for tally in self.arms.values()))


@pytest.mark.parametrize("check", checks(Softmax))
def test_check_catches_its_fault(check):
    kind, complaint = FAULTS[check]
    with pytest.raises(ConformanceError, match=f"{check}: .*{complaint}"):
        checks(kind)[check]()
