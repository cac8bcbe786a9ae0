"""An experiment as JSON, in the user's units."""

from typing import Any

from stream_agent.engine.controls import Order
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.spec import RewardSpec
from stream_agent.engine.state import ArmTally
from stream_agent.policies.base import ArmsReport, Estimate, TreeReport
from stream_agent.store.envelope import seal
from stream_agent.wire.messages import iso_time


def summarize(experiment: Experiment) -> dict[str, Any]:
    """The summary that `pipe`, `status` and /experiments/NAME give."""
    spec, state = experiment.spec, experiment.state
    tally, controls, newest = state.tally, state.controls, state.newest
    report = experiment.policy.report()
    return {
        "policy": spec.policy_name,
        "goal": spec.reward.goal,
        "step": state.step,
        "playing": newest and newest.arm,
        "reason": newest and newest.reason,
        "best": experiment.policy.best(),
        "rewards": tally.rewards,
        "mean_reward": tally.total / tally.rewards if tally.rewards else None,
        "late": tally.late,
        "duplicates": tally.duplicates,
        "clipped": tally.clipped,
        "missing": tally.missing,
        "evicted": tally.evicted,
        "decisions": dict(tally.reasons),
        "open_steps": len(experiment.steps),
        "last_decision_time": _time(newest.time if newest else None),
        "last_reward_time": _time(state.rewarded_at),
        "pin": _order(controls.pin) if controls.pin else None,
        "paused": {arm: _order(order) for arm, order in controls.paused.items()},
        "state_bytes": len(seal(experiment.snapshot())),
        **(
            _arms(report, spec.reward, tally.arms)
            if isinstance(report, ArmsReport)
            else _tree(report, spec.reward)
        ),
    }


def _arms(report: ArmsReport, units: RewardSpec, tallies: dict[str, ArmTally]) -> dict[str, Any]:
    arms = {}
    for name, estimate in report.arms.items():
        tally = tallies.get(name) or ArmTally()
        arms[name] = _estimate(estimate, units) | {
            "effective_samples": estimate.effective_samples,
            "eliminated": estimate.eliminated,
            "decisions": tally.decisions,
            "rewards": tally.rewards,
            "mean_reward": tally.total / tally.rewards if tally.rewards else None,
            "recent_reward": tally.recent,
        }
    return {
        "winner": report.winner,
        "waiting_arm": report.waiting_arm,
        "epoch": report.epoch,
        "arms": arms,
    }


def _tree(report: TreeReport, units: RewardSpec) -> dict[str, Any]:
    leaves = [
        {"arm": leaf.arm, "cell": leaf.cell, "depth": leaf.depth} | _estimate(leaf, units)
        for leaf in report.leaves
    ]
    return {"nodes": report.nodes, "depth": report.depth, "leaves": leaves}


def _estimate(estimate: Estimate, units: RewardSpec) -> dict[str, Any]:
    low, high = sorted(map(units.from_unit, (estimate.low, estimate.high)))
    mean = None if estimate.mean is None else units.from_unit(estimate.mean)
    return {"pulls": estimate.pulls, "mean": mean, "low": low, "high": high}


def _order(order: Order) -> dict[str, Any]:
    since, until = _time(order.since), _time(order.until)
    return {"arm": order.arm, "since": since, "until": until, "by": order.by, "why": order.why}


def _time(millis: int | None) -> str | None:
    return None if millis is None else iso_time(millis)
