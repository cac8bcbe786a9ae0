"""What one experiment has learned, as series. Rewards and settings are in the user's units.

These come from the experiment's state, so they follow it from worker to worker.
"""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

from stream_agent.engine.alarms import CAUSES
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.orders.controls import ArmOrder
from stream_agent.engine.spec import Spec
from stream_agent.policies.spaces import Arm
from stream_agent.summary import summarize
from stream_agent.worker.metrics.pipeline import REASONS

FAMILIES = {
    "experiment_info": ("gauge", "1, with the experiment's policy and goal."),
    "experiment_step": ("gauge", "The newest step."),
    "experiment_decisions_total": ("counter", "Decisions, by reason."),
    "experiment_reward": ("summary", "Accepted rewards: their number and their sum."),
    "experiment_late_rewards_total": ("counter", "Rewards that came after their step settled."),
    "experiment_last_reward_timestamp_seconds": ("gauge", "When a reward last came; 0 if never."),
    "experiment_expects_rewards": ("gauge", "1 if a long silence would be a fault, else 0."),
    "experiment_open_steps": ("gauge", "Steps that still take rewards."),
    "experiment_open_steps_limit": ("gauge", "The experiment's step.max_open."),
    "experiment_set_aside": ("gauge", "1 while its policy is set aside after an error, else 0."),
    "experiment_alarm": ("gauge", "1 for each cause for which an alarm stands."),
    "experiment_state_bytes": ("gauge", "The size of the experiment's snapshot."),
    "experiment_pin_start_timestamp_seconds": ("gauge", "When the pin in force was set."),
    "experiment_pin_end_timestamp_seconds": ("gauge", "When the pin ends, if it has an end."),
    "experiment_epoch": ("gauge", "The policy's epoch, if it has epochs."),
    "experiment_verdict": ("gauge", "1 once the evidence names a winner, else 0."),
    "experiment_gain": ("gauge", "How much better a reward has been than the baseline's."),
    "experiment_gain_low": ("gauge", "The lower bound on the gain."),
    "experiment_gain_high": ("gauge", "The upper bound on the gain."),
    "experiment_projected_gain": ("gauge", "What the gain would have been at full rollout."),
    "experiment_projected_gain_low": ("gauge", "The lower bound on the projected gain."),
    "experiment_projected_gain_high": ("gauge", "The upper bound on the projected gain."),
    "experiment_rollout": ("gauge", "The share of traffic that the policy steers."),
    "experiment_arms_left_out": ("gauge", "Arms that have no series of their own."),
    "arm_playing": ("gauge", "1 for the arm of the newest decision."),
    "arm_best": ("gauge", "1 for the best arm so far."),
    "arm_waiting": ("gauge", "1 for the waiting arm."),
    "arm_ahead": ("gauge", "1 for the arm that has been better than all others so far."),
    "arm_winner": ("gauge", "1 for the arm that the verdict names."),
    "arm_decisions_total": ("counter", "Decisions that played the arm."),
    "arm_pulls_total": ("counter", "Steps of the arm that the policy has learned from."),
    "arm_rewards_total": ("counter", "Accepted rewards of the arm, in a split experiment."),
    "arm_weight": ("gauge", "The arm's share of traffic in the newest decision."),
    "arm_current": ("gauge", "The reward that the policy expects of the arm now."),
    "arm_down": ("gauge", "1 while the arm does far worse than it usually does, else 0."),
    "arm_mean": ("gauge", "The policy's estimate of the arm's mean reward."),
    "arm_mean_low": ("gauge", "The lower bound on the arm's mean reward."),
    "arm_mean_high": ("gauge", "The upper bound on the arm's mean reward."),
    "arm_effective_samples": ("gauge", "Independent rewards that would tell as much as the pulls."),
    "arm_eliminated": ("gauge", "1 for an arm that the policy has dropped."),
    "arm_pause_start_timestamp_seconds": ("gauge", "When the arm was paused, if it is."),
    "arm_metric_mean": ("gauge", "The arm's mean of a metric, in the metric's own units."),
    "metric_recent": ("gauge", "A metric's mean over the recent traffic."),
    "metric_mean": ("gauge", "A metric's mean over all trials so far."),
    "metric_baseline": ("gauge", "What that mean would have been under the baseline."),
    "constraint_value": ("gauge", "The mean or quantile that a constraint is on, recently."),
    "constraint_limit": ("gauge", "The constraint's limit now."),
    "constraint_binds": ("gauge", "1 while the constraint shapes the weights, else 0."),
    "budget_spent": ("gauge", "What is spent in this period, or in the last second or minute."),
    "budget_most": ("gauge", "What may be spent in a period."),
    "budget_binds": ("gauge", "1 while the budget shapes the weights, else 0."),
    "setting_playing": ("gauge", "A parameter's value in the newest decision."),
    "setting_best": ("gauge", "A parameter's value in the best setting so far."),
    "tree_depth": ("gauge", "The depth of the search tree."),
    "tree_nodes": ("gauge", "Nodes in the search tree."),
}
"""The type and the help text of each metric, by its name less the prefix."""

SERIES_PER_ARM = 8
_MORE_PER_SPLIT_ARM = 3
_SERIES_OF_ANY_EXPERIMENT = 13 + len(REASONS)
_SERIES_OF_A_CONTEST = 11
_MORE_OF_A_SPLIT = 4 + len(CAUSES)
_SERIES_OF_A_TREE = 5
_SERIES_PER_PARAMETER = 2

_LEAST_PULLS_FOR_GAIN = 5
_NOTE_LENGTH = 100


class Datum(NamedTuple):
    """One sample, without its `experiment` label. None is a value that does not exist yet."""

    family: str
    value: float | None
    labels: dict[str, str] | None = None
    suffix: str = ""


def most_series(spec: Spec, arm_limit: int) -> int:
    """The most that `all_series` can give. It rests on the spec alone, so it holds steady."""
    if spec.arms is not None:
        arms = min(len(spec.arms), arm_limit)
        own = _SERIES_OF_A_CONTEST + SERIES_PER_ARM * arms
        own += _MORE_OF_A_SPLIT + _MORE_PER_SPLIT_ARM * arms if spec.splits else 0
        if goal := spec.goal:
            own += (3 + arms) * len(goal.metrics) + 3 * (len(goal.constraints) + len(goal.budgets))
    else:
        own = _SERIES_OF_A_TREE + _SERIES_PER_PARAMETER * len(spec.parameters or ())
    return _SERIES_OF_ANY_EXPERIMENT + own


def all_series(experiment: Experiment, arm_limit: int) -> Iterator[Datum]:
    """Of more than `arm_limit` arms, only the most played have series of their own."""
    summary, tally = summarize(experiment), experiment.state.counts
    yield Datum("experiment_info", 1, {"policy": summary["policy"], "goal": summary["goal"]})
    yield Datum("experiment_step", summary["step"])
    for reason in REASONS:
        yield Datum("experiment_decisions_total", tally.reasons.get(reason, 0), {"reason": reason})
    yield Datum("experiment_reward", tally.rewards, suffix="_count")
    yield Datum("experiment_reward", tally.total, suffix="_sum")
    yield Datum("experiment_late_rewards_total", tally.late)
    yield Datum("experiment_state_bytes", summary["state_bytes"])
    yield from alert_series(experiment)
    if "arms" in summary:
        yield from _contest(summary)
        yield from _split(summary) if "weights" in summary else _even_gain(experiment, summary)
        yield from _goal(summary)
        yield from _arms(experiment, summary, arm_limit)
    else:
        yield from _tree(summary)


def alert_series(experiment: Experiment) -> Iterator[Datum]:
    """The few that the alert rules read. They cost next to nothing."""
    state = experiment.state
    yield Datum("experiment_last_reward_timestamp_seconds", (state.rewarded_at or 0) / 1000)
    yield Datum("experiment_expects_rewards", expects_rewards(experiment))
    yield Datum("experiment_set_aside", experiment.learner.fault is not None)
    yield Datum("experiment_open_steps", len(experiment.steps))
    yield Datum("experiment_open_steps_limit", experiment.spec.step.max_open)
    for cause in {alarm.cause for alarm in state.split.alarms} if state.split else ():
        yield Datum("experiment_alarm", 1, {"cause": cause})
    if pin := state.controls.pin:
        yield Datum("experiment_pin_start_timestamp_seconds", pin.since / 1000, _labels_of(pin))
        yield Datum("experiment_pin_end_timestamp_seconds", pin.until and pin.until / 1000)


def expects_rewards(experiment: Experiment) -> bool:
    """Not if it is meant to fall idle, nor if it has had no request since its last reward."""
    spec, state = experiment.spec, experiment.state
    if spec.idle_seconds is not None:
        return False
    asked_at = state.newest.time if state.newest else 0
    return not spec.step.on_request or asked_at > (state.rewarded_at or 0)


def _contest(summary: dict[str, Any]) -> Iterator[Datum]:
    yield Datum("experiment_epoch", summary["epoch"])
    yield Datum("experiment_verdict", summary["winner"] is not None)
    roles = {
        "arm_playing": summary["playing"],
        "arm_best": summary["best"],
        "arm_waiting": summary["waiting_arm"],
        "arm_ahead": summary["ahead"],
        "arm_winner": summary["winner"],
    }
    yield from (Datum(family, 1, {"arm": arm}) for family, arm in roles.items() if arm is not None)


def _split(summary: dict[str, Any]) -> Iterator[Datum]:
    yield Datum("experiment_rollout", summary["rollout"])
    yield from _interval("experiment_gain", summary["gain"])
    yield from _interval("experiment_projected_gain", summary["projected_gain"])


def _goal(summary: dict[str, Any]) -> Iterator[Datum]:
    for name, metric in summary.get("metrics", {}).items():
        for key in "recent", "mean", "baseline":
            yield Datum(f"metric_{key}", metric[key], {"metric": name})
    for kind, keys in ("constraint", ("value", "limit")), ("budget", ("spent", "most")):
        for each in summary.get(f"{kind}s", ()):
            for key in *keys, "binds":
                yield Datum(f"{kind}_{key}", each[key], {kind: each["text"]})


def _interval(family: str, estimate: dict[str, float] | None) -> Iterator[Datum]:
    if estimate is not None:
        yield Datum(family, estimate["mean"])
        yield Datum(f"{family}_low", estimate["low"])
        yield Datum(f"{family}_high", estimate["high"])


def _even_gain(experiment: Experiment, summary: dict[str, Any]) -> Iterator[Datum]:
    """The mean reward so far against the plain average of the arms' means. Above 0 is better."""
    tally, reward = experiment.state.counts, experiment.spec.reward
    arms = summary["arms"].values()
    measured = all(
        arm["mean"] is not None and arm["pulls"] >= _LEAST_PULLS_FOR_GAIN for arm in arms
    )
    # The arms' means count a step with no reward as reward.missing, so the earnings must too.
    count = tally.rewards + tally.missing
    if len(arms) < 2 or not measured or not count:
        return
    earned = (tally.total + tally.missing * (reward.missing or 0)) / count
    sign = 1 if reward.goal == "maximize" else -1
    gain, *bounds = (
        sign * (earned - fmean(arm[key] for arm in arms)) for key in ("mean", "low", "high")
    )
    # Nothing was played evenly to compare with, so only the interval can vouch for the sign.
    if not min(bounds) <= 0 <= max(bounds):
        yield Datum("experiment_gain", gain)
    yield Datum("experiment_gain_low", min(bounds))
    yield Datum("experiment_gain_high", max(bounds))


def _arms(experiment: Experiment, summary: dict[str, Any], limit: int) -> Iterator[Datum]:
    arms, paused = summary["arms"], experiment.state.controls.paused
    played = "rewards" if "weights" in summary else "decisions"

    def rank(name: str) -> tuple[bool, int]:
        # An arm that is paused or down is seldom played, and is what an operator will look for.
        return not (name in paused or arms[name]["down"]), -arms[name][played]

    ranked = sorted(arms, key=rank)
    yield Datum("experiment_arms_left_out", len(ranked[limit:]))
    for name in sorted(ranked[:limit]):
        arm, labels = arms[name], {"arm": name}
        yield Datum("arm_decisions_total", arm["decisions"], labels)
        yield Datum("arm_pulls_total", arm["pulls"], labels)
        yield Datum("arm_mean", arm["mean"], labels)
        for metric, each in arm.get("metrics", {}).items():
            yield Datum("arm_metric_mean", each["mean"], labels | {"metric": metric})
        yield Datum("arm_mean_low", arm["low"], labels)
        yield Datum("arm_mean_high", arm["high"], labels)
        yield Datum("arm_effective_samples", arm["effective_samples"], labels)
        if "weights" in summary:
            yield Datum("arm_rewards_total", arm["rewards"], labels)
            yield Datum("arm_weight", (summary["weights"] or {}).get(name), labels)
            yield Datum("arm_current", arm["current"], labels)
            yield Datum("arm_down", arm["down"], labels)
        elif arm["eliminated"]:
            yield Datum("arm_eliminated", 1, labels)
        if pause := paused.get(name):
            yield Datum("arm_pause_start_timestamp_seconds", pause.since / 1000, _labels_of(pause))


def _tree(summary: dict[str, Any]) -> Iterator[Datum]:
    yield from _interval("experiment_gain", summary["gain"])
    yield Datum("tree_depth", summary["depth"])
    yield Datum("tree_nodes", summary["nodes"])
    for family, setting in (
        ("setting_playing", probe["arm"] if (probe := summary["probe"]) else summary["playing"]),
        ("setting_best", summary["best"]),
    ):
        for parameter, value in (setting or {}).items():
            yield Datum(family, value, {"parameter": parameter})


def _labels_of(order: ArmOrder) -> dict[str, str]:
    by, why = ((note or "")[:_NOTE_LENGTH] for note in (order.by, order.why))
    return {"arm": _spelled(order.arm), "by": by, "why": why}


def _spelled(arm: Arm) -> str:
    if isinstance(arm, str):
        return arm
    return ", ".join(f"{name}={value:.15g}" for name, value in arm.items())
