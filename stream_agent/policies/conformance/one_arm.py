"""The conformance checks for a policy that plays one arm a step."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from stream_agent.policies.base import ArmEstimate
from stream_agent.policies.conformance.rig import Check, ConformanceError, Rig, Subject, require
from stream_agent.policies.spaces import Arms, Box, Parameter

ONE_ARM_CHECKS: dict[type[Arms] | type[Box], list[Check]] = {Arms: [], Box: []}


def _applies_to(*spaces: type[Arms] | type[Box]) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        for space in spaces:
            ONE_ARM_CHECKS[space].append(check)
        return check

    return register


def _named(subject: Subject, noisy: bool = True, **means: float) -> Rig:
    return Rig(subject, Arms(tuple(means)), means.__getitem__, noisy)


def _easy(subject: Subject, noisy: bool = True) -> Rig:
    """A problem that any learner solves: the best is arm "b", or x = 7.5."""
    if subject.kind.space_type is Arms:
        return _named(subject, noisy, a=0.3, b=0.9, c=0.1)
    space = Box({"x": Parameter(min=0, max=10)})
    return Rig(subject, space, lambda setting: 0.9 - abs(setting["x"] - 7.5) / 9, noisy)


def _require_solved(rig: Rig) -> None:
    best = rig.best()
    require(rig.means(best) > 0.7, f"best() is {best}, which is far from the best")


def _require_kept(name: str, before: ArmEstimate, after: ArmEstimate) -> None:
    # A mean may be modelled from all the arms, so it can move a little without new rewards.
    same_mean = math.isclose(before.mean or 0, after.mean or 0, abs_tol=0.05)
    require(before.pulls == after.pulls and same_mean, f"{name} went from {before} to {after}")


@_applies_to(Arms, Box)
def _same_seed_gives_same_choices(subject: Subject) -> None:
    first, second = _easy(subject), _easy(subject)
    require(first.play(1000, delay=5) == second.play(1000, delay=5), "the choices differ")
    require(first.policy.snapshot() == second.policy.snapshot(), "the snapshots differ")


@_applies_to(Arms, Box)
def _looking_changes_nothing(subject: Subject) -> None:
    watched, alone = _easy(subject), _easy(subject)
    watched.policy.describe()
    for _ in range(60):
        watched.best()
        watched.estimates()
        watched.policy.snapshot()
        same = watched.play(13, delay=5) == alone.play(13, delay=5)
        require(same, "best(), report(), snapshot() or describe() changed later choices")


def _compare_with_restores(subject: Subject, delay: int, lost: float) -> None:
    restored, steady = _easy(subject), _easy(subject)
    for steps in (0, 1, 2, 34, 463, 500, 1000):
        same = restored.play(steps, delay, lost) == steady.play(steps, delay, lost)
        require(same, "the choices differ after a restore")
        restored.restore()
        require(restored.best() == steady.best(), "best() differs after a restore")
        require(restored.policy.report() == steady.policy.report(), "report() differs")


@_applies_to(Arms, Box)
def _restore_changes_no_choice(subject: Subject) -> None:
    _compare_with_restores(subject, delay=0, lost=0.0)


@_applies_to(Arms, Box)
def _open_choices_survive_a_restore(subject: Subject) -> None:
    _compare_with_restores(subject, delay=50, lost=0.1)


@_applies_to(Arms, Box)
def _best_is_valid_from_the_start(subject: Subject) -> None:
    rig = _easy(subject)
    for _ in range(3):
        rig.best()
        rig.estimates()
        rig.play(1)


@_applies_to(Arms, Box)
def _cold_start_spreads_choices(subject: Subject) -> None:
    rig = _easy(subject)
    tried = {str(rig.choose().arm) for _ in range(100)}
    enough = len(rig.space.names) if isinstance(rig.space, Arms) else 2
    require(len(tried) >= enough, f"100 choices without a reward tried only {sorted(tried)}")


@_applies_to(Arms, Box)
def _order_of_rewards_changes_no_total(subject: Subject) -> None:
    outcomes = []
    for order in ((0, 1, 2), (2, 0, 1)):
        rig = _easy(subject)
        choices = [rig.choose() for _ in range(3)]
        for index in order:
            rig.policy.learn(choices[index], (0.01, 0.9, 1.0)[index])
        outcomes.append([(each.pulls, round(each.mean or 0, 9)) for each in rig.estimates()])
    require(outcomes[0] == outcomes[1], f"{outcomes[0]} in order, but {outcomes[1]} out of order")


@_applies_to(Arms, Box)
def _thousands_of_choices_may_be_open(subject: Subject) -> None:
    rig = _easy(subject)
    rig.play(3000, delay=3000)
    learned = rig.settle(lost=0.3)
    counted = sum(estimate.pulls for estimate in rig.estimates())
    # A tree may forget the pulls of a leaf that it has split.
    sound = counted == learned if isinstance(rig.space, Arms) else counted <= learned
    require(sound, f"report() counts {counted} pulls for {learned} rewards")
    rig.play(3000)
    _require_solved(rig)


@_applies_to(Arms, Box)
def _learns_from_delayed_and_lost_rewards(subject: Subject) -> None:
    rig = _easy(subject)
    rig.play(6000, delay=100, lost=0.3)
    _require_solved(rig)


@_applies_to(Arms, Box)
def _silence_punishes_no_arm(subject: Subject) -> None:
    rig = _easy(subject, noisy=False)
    rig.play(3000)
    before = rig.arms() if isinstance(rig.space, Arms) else {}
    rig.play(3600, delay=10, lost=1.0)
    for name, estimate in before.items():
        _require_kept(name, estimate, rig.arms()[name])
    counted = sum(estimate.pulls for estimate in rig.estimates())
    require(counted <= 3000, "abandoned choices were counted as pulls")
    _require_solved(rig)


@_applies_to(Arms, Box)
def _state_stays_bounded(subject: Subject) -> None:
    rig = _easy(subject)
    rig.play(5000, delay=10, lost=0.2)
    early = len(rig.policy.snapshot())
    rig.play(15_000, delay=10, lost=0.2)
    late = len(rig.policy.snapshot())
    # A history would make it four times as large.
    bounded = late <= min(65_536, 2.5 * early + 2048)
    require(bounded, f"the snapshot has {early} bytes at step 5,000 and {late} at 20,000")


@_applies_to(Arms, Box)
def _equal_rewards_are_harmless(subject: Subject) -> None:
    for reward in (0.0, 0.5, 1.0):
        rig = Rig(subject, _easy(subject).space, partial(_constant, reward), noisy=False)
        rig.play(2000)
        rig.best()
        means = [estimate.mean for estimate in rig.estimates() if estimate.mean is not None]
        require(all(abs(mean - reward) < 0.1 for mean in means), f"means {means} for {reward}")
        require(len(rig.policy.snapshot()) <= 65_536, "the snapshot is over 64 KB")


def _constant(reward: float, arm: object) -> float:
    return reward


@_applies_to(Arms)
def _single_arm_is_played(subject: Subject) -> None:
    rig = _named(subject, only=0.5)
    rig.play(1000, delay=3)
    rig.settle()
    rig.best()
    require(rig.arms()["only"].pulls == 1000, "report() does not count every pull")


@_applies_to(Arms)
def _small_steady_differences_are_found(subject: Subject) -> None:
    # Costs of 300, 200 and 100 ms in a range of 10 s; and rewards that are all close to 0.
    for worst, middle, best in ((0.97, 0.98, 0.99), (0.01, 0.02, 0.03)):
        rig = _named(subject, False, worst=worst, best=best, middle=middle)
        rig.play(2000)
        require(rig.best() == "best", f"prefers {rig.means(rig.best())} to {best}")


@_applies_to(Arms)
def _only_eligible_arms_are_played(subject: Subject) -> None:
    rig = _easy(subject)
    subsets = [{"c"}, {"a", "c"}, {"b", "c"}, {"a"}, None, {"a", "b", "c"}, {"b"}]
    for _ in range(2000):
        rig.play(1, delay=5, eligible=subsets[int(rig.luck.uniform() * len(subsets))])


@_applies_to(Arms)
def _paused_arm_keeps_its_statistics(subject: Subject) -> None:
    rig = _easy(subject, noisy=False)
    rig.play(2000)
    before = rig.arms()["b"]
    rig.play(2000, eligible={"a", "c"})
    _require_kept("the paused arm", before, rig.arms()["b"])
    resumed = [choice.arm for choice in rig.play(2000)]
    require("b" in resumed, "the best arm was not played after it was resumed")
    _require_solved(rig)


@_applies_to(Arms)
def _others_learn_while_an_arm_is_paused(subject: Subject) -> None:
    rig = _named(subject, paused=0.9, poor=0.1, good=0.7)
    rig.play(3000, eligible={"poor", "good"})
    arms = rig.arms()
    ranked = (arms["good"].mean or 0) > (arms["poor"].mean or 0)
    require(ranked, f"the arms that were played are misjudged: {arms}")


@_applies_to(Arms)
def _added_arm_is_tried_and_wins(subject: Subject) -> None:
    rig = Rig(subject, Arms(("a", "b")), {"a": 0.5, "b": 0.5, "new": 0.99}.__getitem__)
    rig.play(10_000, delay=5)
    rig.restore(Arms(("a", "new", "b")))
    rig.play(5000, delay=5)
    require(rig.best() == "new", f"a 99% arm lost to a 50% arm: {rig.arms()}")


@_applies_to(Arms)
def _removed_arm_leaves_the_others_alone(subject: Subject) -> None:
    rig = _named(subject, False, first=0.9, second=0.2, third=0.6)
    rig.play(2000, delay=20)
    before = rig.arms()
    rig.restore(Arms(("third", "second")))
    for name, after in rig.arms().items():
        _require_kept(name, before[name], after)
    rig.best()
    rig.play(2000)
    require(rig.best() == "third", f"best() is {rig.best()}, the worse of the two that stayed")


@_applies_to(Arms)
def _goes_on_past_the_horizon(subject: Subject) -> None:
    if "horizon" in subject.kind.options_type.__struct_fields__:
        subject = Subject(subject.kind, {**subject.options, "horizon": 1000})
    rig = _easy(subject)
    rig.play(3000)
    played = [choice.arm for choice in rig.play(1000)]
    require(played.count("b") > 500, f"the best arm got {played.count('b')} of 1,000 late steps")


@_applies_to(Box)
def _optimum_at_an_edge_stays_in_range(subject: Subject) -> None:
    space = Box({"x": Parameter(min=185, max=23959)})
    for edge in (185, 23959):
        rig = Rig(subject, space, partial(_nearness, edge), noisy=False)
        rig.play(3000)
        _require_solved(rig)


def _nearness(edge: float, setting: dict[str, float]) -> float:
    return 1 - abs(setting["x"] - edge) / (23959 - 185)


@_applies_to(Box)
def _five_parameters_keep_their_steps(subject: Subject) -> None:
    parameters = {
        "batch": Parameter(min=1, max=1024, scale="log", step=1),
        "retries": Parameter(min=0, max=1, step=1),
        "price": Parameter(min=1, max=20, step=0.25),
        "rate": Parameter(min=1e-6, max=1, scale="log"),
        "offset": Parameter(min=-5, max=-1),
    }
    rig = Rig(subject, Box(parameters), lambda setting: setting["price"] / 20)
    settings: list[Any] = [choice.arm for choice in rig.play(3000, delay=10)]
    for setting in [*settings, rig.best()]:
        if any(axis.step and setting[name] % axis.step for name, axis in parameters.items()):
            raise ConformanceError(f"{setting} is between steps")
    rig.estimates()
