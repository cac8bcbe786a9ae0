"""Checks of how a policy that plays one arm a step copes with real traffic."""

from typing import Any, cast

from stream_agent.policies.base import (
    Measured,
    Policy,
    SearchesSafely,
    TakesAnyArm,
    WeighsRewards,
)
from stream_agent.policies.conformance.rig import Check, Rig, Subject, require
from stream_agent.policies.spaces import Arms, Box, Parameter, Setting


def live_checks(kind: type[Policy[Any, Any]], advised: bool) -> list[Check]:
    """The checks of each optional protocol that a policy has.

    With `advised`, also those that are no part of the contract, as a paper's policy may fail them.
    """
    found: list[Check] = []
    if issubclass(kind, WeighsRewards):
        found.append(_busy_steps_count_for_more)
    if issubclass(kind, TakesAnyArm):
        found.append(_imposed_settings_are_counted)
    if issubclass(kind, SearchesSafely):
        found += _search_keeps_near_its_best, _new_ranges_keep_the_best, _pairs_cancel_common_shocks
    if advised and kind.space_type is Arms:
        found += _order_of_arms_changes_nothing, _one_wild_reward_revives_no_poor_arm
    return found


def _hill(setting: Setting) -> float:
    return 0.9 - abs(setting["x"] - 7.5) / 10


def _line(low: float = 0, high: float = 10, **more: Any) -> Box:
    return Box({"x": Parameter(min=low, max=high, **more)})


def _busy_steps_count_for_more(subject: Subject) -> None:
    def suits_busy_steps(arm: Any) -> bool:
        return bool(arm == "a" if isinstance(arm, str) else arm["x"] == 1)

    is_named = subject.kind.space_type is Arms
    rig = Rig(subject, Arms(("a", "b")) if is_named else _line(0, 1, step=1), suits_busy_steps)
    wins = 0
    for step in range(1500):
        choice, count = rig.policy.choose(), 100 if rig.luck.uniform() < 0.5 else 1
        chance = 0.8 if not suits_busy_steps(choice.arm) else 0.9 if count > 1 else 0.5
        mean = sum(rig.luck.uniform() < chance for _ in range(count)) / count
        cast(WeighsRewards, rig.policy).learn_many(choice, mean, count)
        wins += step >= 500 and suits_busy_steps(rig.best())
    require(wins > 900, f"the arm that earns most per reward was best in {wins} of 1,000 steps")


def _imposed_settings_are_counted(subject: Subject) -> None:
    rig = Rig(subject, _line(), _hill, noisy=False)
    rig.open = [cast(TakesAnyArm, rig.policy).impose({"x": x / 7}) for x in range(70)]
    rig.restore()
    rig.settle()
    counted = sum(estimate.pulls for estimate in rig.estimates())
    require(counted == 70, f"report() counts {counted} pulls for 70 rewards")


def _search_keeps_near_its_best(subject: Subject) -> None:
    rig = Rig(subject, _line(start=0.1, max_change=0.7), _hill, noisy=False)
    require(rig.best() == {"x": 0.1}, f"it starts at {rig.best()}, and not at `start`")
    for _ in range(1000):
        before = rig.best()["x"]
        played = cast(Setting, rig.play(1, delay=3)[0].arm)["x"]
        change = max(abs(played - before), abs(played - rig.best()["x"]))
        require(change <= 0.7, f"it played {played}, which is {change} from its best")
    require(_hill(rig.best()) > 0.85, f"best() is {rig.best()}, which is far from the best")


def _new_ranges_keep_the_best(subject: Subject) -> None:
    rig = Rig(subject, _line(), _hill, noisy=False)
    rig.play(500, delay=3)
    for low, high in (-20, 12), (7, 9):
        rig.restore(_line(low, high))
        require(_hill(rig.best()) > 0.85, f"best() is {rig.best()} within [{low}, {high}]")
        rig.play(200, delay=3)


def _pairs_cancel_common_shocks(subject: Subject) -> None:
    rig = Rig(subject, _line(), _hill)
    search = cast(SearchesSafely, rig.policy)
    search.pair(True)
    for _ in range(300):
        choice, level = rig.policy.choose(), 0.9 * rig.luck.uniform()
        probe, best = (level + rig.means(arm) / 100 for arm in (choice.arm, rig.best()))
        if choice.arm == rig.best():
            rig.policy.learn(choice, best)
        else:
            search.learn_pair(choice, Measured(probe, 1), Measured(best, 9))
    require(_hill(rig.best()) > 0.85, f"best() is {rig.best()}, which is far from the best")


def _order_of_arms_changes_nothing(subject: Subject) -> None:
    means = {"a": 0.5, "b": 0.5, "c": 0.45}
    rigs = [Rig(subject, Arms(tuple(order)), means.__getitem__) for order in ("abc", "cab", "bac")]
    played = {tuple(choice.arm for choice in rig.play(300)) for rig in rigs}
    require(len(played) == 1, "the choices depend on the order in which the arms are listed")


def _one_wild_reward_revives_no_poor_arm(subject: Subject) -> None:
    milliseconds = {"fast": 100, "slow": 130, "slowest": 200}

    def reward(arm: str) -> float:
        return 1 - milliseconds[arm] * (0.8 + 0.4 * rig.luck.uniform()) / 30_000

    rig: Rig = Rig(subject, Arms(tuple(milliseconds)), reward, noisy=False)
    rig.play(500)
    rig.policy.learn(rig.policy.choose({"fast"}), 0.0)
    poor = sum(choice.arm != "fast" for choice in rig.play(1000))
    require(poor < 100, f"poor arms got {poor} of the 1,000 steps after one timeout")
