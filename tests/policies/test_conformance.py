"""Every built-in policy passes every check, and every check catches a policy with its fault."""

import itertools
import math
import struct

import pytest
from msgspec.structs import replace

from examples.plugin.epsilon_greedy import EpsilonGreedy, Tally
from stream_agent.policies.base import Choice
from stream_agent.policies.conformance import ConformanceError, check_policy, checks
from stream_agent.policies.conformance.live import live_checks
from stream_agent.policies.papers.hct import Hct
from stream_agent.policies.papers.remix_ucb import RemixUcb
from stream_agent.policies.registry import BUILT_IN, policy_class

FAULTS = {}
LIVE = {check.__name__.lstrip("_") for check in live_checks(Hct, advised=False)}
"""The faults that these checks catch are in test_live_traffic.py."""


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_built_in_policy_conforms(name):
    check_policy(policy_class(name))


def caught_by(check, complaint):
    def register(kind):
        FAULTS[check] = (kind, complaint)
        return kind

    return register


@caught_by("same_seed_gives_same_choices", "choices differ")
class IgnoresItsSeed(EpsilonGreedy):
    seeds = itertools.count()

    def __init__(self, space, options, seed, state):
        super().__init__(space, options, next(self.seeds), state)


@caught_by("looking_changes_nothing", "changed later choices")
class DrawsWhenAskedForBest(EpsilonGreedy):
    def best(self):
        self.state.rng.uniform()
        return super().best()


@caught_by("restore_changes_no_choice", "choices differ")
class ReseedsOnRestore(EpsilonGreedy):
    def __init__(self, space, options, seed, state):
        super().__init__(space, options, seed, state)
        self.state.rng.state = seed


@caught_by("open_choices_survive_a_restore", "KeyError")
class KeepsOpenChoicesOutsideItsSnapshot(EpsilonGreedy):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.open = set()

    def choose(self, eligible=None):
        choice = replace(super().choose(eligible), ticket=self.state.rng.state)
        self.open.add(choice.ticket)
        return choice

    def learn(self, choice, reward):
        self.open.remove(choice.ticket)
        super().learn(choice, reward)


@caught_by("best_is_valid_from_the_start", "gave None")
class HasNoBestAtFirst(EpsilonGreedy):
    def best(self):
        return super().best() if any(arm.pulls for arm in self.state.arms.values()) else None


@caught_by("cold_start_spreads_choices", "tried only")
class RepeatsTheFirstUnheardArm(EpsilonGreedy):
    def choose(self, eligible=None):
        return Choice(min(self.state.arms, key=lambda name: self.state.arms[name].pulls), "explore")


@caught_by("order_of_rewards_changes_no_total", "out of order")
class CreditsChoicesInTheOrderMade(RemixUcb):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.queue = []

    def choose(self, eligible=None):
        self.queue.append(super().choose(eligible))
        return self.queue[-1]

    def learn(self, choice, reward):
        super().learn(self.queue.pop(0), reward)


@caught_by("thousands_of_choices_may_be_open", "pulls for")
class ForgetsOldChoices(EpsilonGreedy):
    made = 0

    def choose(self, eligible=None):
        self.made += 1
        return replace(super().choose(eligible), ticket=self.made)

    def learn(self, choice, reward):
        if choice.ticket > self.made - 1000:
            super().learn(choice, reward)


@caught_by("learns_from_delayed_and_lost_rewards", "far from the best")
class WaitsForeverForLostRewards(Hct):
    def abandon(self, choice):
        pass

    def learn(self, choice, reward):
        if choice.reason == "explore":
            super().learn(choice, reward)


@caught_by("silence_punishes_no_arm", "went from")
class TakesSilenceForFailure(EpsilonGreedy):
    def abandon(self, choice):
        self.learn(choice, 0.0)


@caught_by("state_stays_bounded", "bytes at step")
class KeepsHistory(EpsilonGreedy):
    history = b""

    def learn(self, choice, reward):
        self.history += struct.pack("e", reward)
        super().learn(choice, reward)

    def snapshot(self):
        return super().snapshot() + self.history


@caught_by("equal_rewards_are_harmless", "ZeroDivisionError")
class DividesByTheSpread(EpsilonGreedy):
    def best(self):
        means = [arm.mean for arm in self.state.arms.values()]
        self.temperature = 1 / (max(means) - min(means))
        return super().best()


@caught_by("single_arm_is_played", "impossible numbers")
class NeedsARival(EpsilonGreedy):
    def report(self):
        report = super().report()
        high = 1.0 if len(report.arms) > 1 else math.inf
        return replace(report, arms={k: replace(v, high=high) for k, v in report.arms.items()})


@caught_by("small_steady_differences_are_found", "prefers")
class RoundsRewards(EpsilonGreedy):
    def learn(self, choice, reward):
        super().learn(choice, round(reward))


@caught_by("only_eligible_arms_are_played", "not eligible")
class IgnoresEligibility(EpsilonGreedy):
    def choose(self, eligible=None):
        return super().choose()


@caught_by("paused_arm_keeps_its_statistics", "paused arm went from")
class WipesPausedArms(EpsilonGreedy):
    def choose(self, eligible=None):
        for name in self.state.arms.keys() - (eligible or self.state.arms.keys()):
            self.state.arms[name] = Tally()
        return super().choose(eligible)


@caught_by("others_learn_while_an_arm_is_paused", "misjudged")
class StallsDuringAPause(EpsilonGreedy):
    def choose(self, eligible=None):
        return Choice(max(eligible), "waiting") if eligible else super().choose()


@caught_by("added_arm_is_tried_and_wins", "lost to a 50% arm")
class NeverTriesLatecomers(EpsilonGreedy):
    def choose(self, eligible=None):
        return super().choose({name for name, arm in self.state.arms.items() if arm.pulls} or None)


@caught_by("removed_arm_leaves_the_others_alone", "went from")
class RestoresByPosition(EpsilonGreedy):
    def __init__(self, space, options, seed, state):
        super().__init__(replace(space, names=("first", "second", "third")), options, seed, state)
        self.state.arms = dict(zip(space.names, self.state.arms.values(), strict=False))


@caught_by("goes_on_past_the_horizon", "late steps")
class GivesUpAtTheHorizon(RemixUcb):
    def choose(self, eligible=None):
        choice = super().choose(eligible)
        return replace(choice, arm="a") if choice.reason == "exploit" else choice


@caught_by("optimum_at_an_edge_stays_in_range", "not in")
class Overshoots(Hct):
    def best(self):
        return {name: value * 1.5 for name, value in super().best().items()}


@caught_by("five_parameters_keep_their_steps", "between steps")
class IgnoresSteps(Hct):
    def __init__(self, space, *arguments):
        smooth = {name: replace(axis, step=None) for name, axis in space.parameters.items()}
        super().__init__(replace(space, parameters=smooth), *arguments)


@pytest.mark.parametrize(
    "check", [name for name in checks(RemixUcb) | checks(Hct) if name not in LIVE]
)
def test_check_catches_its_fault(check):
    kind, complaint = FAULTS[check]
    with pytest.raises(ConformanceError, match=f"{check}: .*{complaint}"):
        checks(kind)[check]()


def test_the_whole_suite_lists_every_failure_at_once():
    with pytest.raises(ConformanceError, match=r"(?s)only_eligible_arms.*paused_arm_keeps"):
        check_policy(IgnoresEligibility)
