"""An experiment as JSON, in the user's units."""

import math
from typing import Any

from msgspec import json
from msgspec.structs import asdict, replace

from stream_agent.engine.alarms import undermine
from stream_agent.engine.answer import answer
from stream_agent.engine.events import Probe
from stream_agent.engine.experiment import Experiment
from stream_agent.engine.host.learner import PolicyState
from stream_agent.engine.metrics.verdict import Eligibility
from stream_agent.engine.orders.controls import ArmOrder
from stream_agent.engine.spec import RewardSpec
from stream_agent.engine.split.experiment import SplitExperiment
from stream_agent.engine.state import ArmCounts
from stream_agent.policies.base import ArmEstimate, ArmsReport, ContextReport, Estimate, TreeReport
from stream_agent.protocol.messages import iso_time
from stream_agent.protocol.names import printable, quoted
from stream_agent.stats.claims import Claims
from stream_agent.stats.intervals import Interval
from stream_agent.store.envelope import encode
from stream_agent.summary import goals


def summarize(experiment: Experiment) -> dict[str, Any]:
    """The summary that `pipe`, `status` and /experiments/NAME give."""
    with experiment.learner.glance():
        return _summary(experiment)


def _summary(experiment: Experiment) -> dict[str, Any]:
    spec, state = experiment.spec, experiment.state
    counts, controls, newest = state.counts, state.controls, state.newest
    report, report_fault = _report(experiment)
    summary: dict[str, Any] = {
        "policy": spec.policy_name,
        "goal": spec.units.goal,
        "step": state.step,
        "playing": newest and newest.arm,
        "reason": newest and newest.reason,
        "best": experiment.best(),
        "rewards": counts.rewards,
        "mean_reward": counts.total / counts.rewards if counts.rewards else None,
        "late": counts.late,
        "unplayed": counts.unplayed,
        "duplicates": counts.duplicates,
        "discarded": counts.discarded,
        "clipped": counts.clipped,
        "missing": counts.missing,
        "evicted": counts.evicted,
        "decisions": dict(counts.reasons),
        "open_steps": len(experiment.steps),
        "last_decision_time": _time(newest.time if newest else None),
        "last_reward_time": _time(state.rewarded_at),
        "pin": _order(controls.pin) if controls.pin else None,
        "paused": {arm: _order(order) for arm, order in controls.paused.items()},
        "state_bytes": len(encode(experiment.image(PolicyState()))) + experiment.learner.size(),
        "set_aside": experiment.learner.fault,
        **report_fault,
        "alarms": [],
        **(
            _arms(report, spec.units, experiment.arms)
            if isinstance(report, ArmsReport)
            else _tree(report, spec.units, newest.probe if newest else None)
        ),
    }
    if join := experiment.join:
        summary["state_bytes"] += sum(tape.size for tape in join.tapes.values())
        counted = "trials", "switched", "skipped", "matched", "late", "unmatched"
        summary["join"] = {name: getattr(join.progress, name) for name in counted}
        summary["join"] |= {"open": len(join.trials), "waiting": join.unapplied}
    if isinstance(experiment, SplitExperiment):
        summary |= _split(experiment, summary["arms"])
    return summary


def arms_down(experiment: Experiment) -> list[str]:
    """Those that the summary shows as `down`, at less cost."""
    with experiment.learner.glance():
        report = _report(experiment)[0] if experiment.spec.splits else None
    arms = report.arms if isinstance(report, ArmsReport) else {}
    return [name for name, estimate in arms.items() if estimate.down]


def _report(experiment: Experiment) -> tuple[ArmsReport | TreeReport, dict[str, str]]:
    """The policy's, or an empty one. A fault in it sets nothing aside, as no decision needs it."""
    fault: dict[str, str] = {}
    try:
        if (policy := experiment.policy) is not None:
            return policy.report(), fault
    except Exception as error:
        fault["report_fault"] = quoted(error)
    if (arms := experiment.spec.arms) is None:
        return TreeReport(nodes=0, depth=0, leaves=[]), fault
    return ArmsReport(arms=dict.fromkeys(arms, ArmEstimate(pulls=0, mean=None))), fault


def _split(experiment: SplitExperiment, arms: dict[str, Any]) -> dict[str, Any]:
    """The claims are the engine's, whatever the policy has reported."""
    spec, newest, split = experiment.spec, experiment.state.newest, experiment.split
    claims, units, alarms = experiment.claims(), spec.units, split.alarms
    contest, goal, verdict = claims, spec.goal, None
    if goal:
        verdict = Eligibility(goal, split.metrics, spec.arms or (), spec.baseline_weights)
        contest = verdict.objective(split.evidence, claims.scale, verdict.contenders)
        claims = verdict.objective(split.evidence, claims.scale, spec.arms or ())
    gains = {"gain": claims.evidence.earned, "projected_gain": claims.evidence.projected}
    has_days = spec.verdict.days > 0
    ahead = None if undermine(alarms, "ahead") else contest.ahead
    winner = None if undermine(alarms, "winner") else contest.winner(spec.verdict.days)
    if verdict and winner and verdict.doubtful[winner]:
        winner = None
    if (lead := contest.lead) and lead.gap:
        lead = lead._replace(gap=lead.gap.scaled(units.max - units.min))
    to_go = claims.days_to_go(spec.verdict.days)
    said = answer(lead, winner, alarms, to_go, "from day to day" * has_days)
    if goal and goal.windows.keys() & goal.terms and not (claims.pulls or alarms):
        said = "Keep it running: no trial's window has closed yet."
    summary: dict[str, Any] = {
        "answer": said,
        "weights": newest and newest.weights,
        "baseline": spec.baseline_weights,
        "rollout": experiment.rollout,
        **{
            key: None if undermine(alarms, "gain") else _gain(claims.gain(contrast), units)
            for key, contrast in gains.items()
        },
        "history_trials": sum(log.trials for log in split.logs.values()),
        "alarms": [asdict(each) for each in alarms],
        "ahead": ahead,
        "winner": winner,
        "verdict_days": spec.verdict.days,
        "control": spec.control,
        "arms": {arm: each | _claims_of(arm, experiment, claims) for arm, each in arms.items()},
    }
    if goal and verdict:
        summary |= goals.of_goal(experiment, goal, verdict)
        for arm, each in summary["arms"].items():
            each |= goals.of_arm(experiment, goal, verdict, arm)
        if not undermine(alarms, "ahead"):
            # A budget cannot be kept by any one arm that it holds back.
            binding = [each["text"] for each in summary["budgets"] if each["binds"]]
            binding += [] if winner else experiment.meters.binding
            summary["answer"] = verdict.answer(said, ahead, binding)
    return summary


def _claims_of(arm: str, experiment: SplitExperiment, claims: Claims) -> dict[str, Any]:
    units, control, alarms = (
        experiment.spec.units,
        experiment.spec.control,
        experiment.split.alarms,
    )
    pulls = own.pulls if (own := claims.evidence.rewards.get(arm)) else 0
    estimate, lift = Estimate(pulls=pulls, mean=None), None
    if not undermine(alarms, "mean", arm) and (mean := claims.mean(arm)):
        estimate = Estimate(pulls=pulls, **asdict(mean))
    if control and control != arm and not undermine(alarms, "lift", arm, control):
        lift = claims.lift(arm, control)
    relative = asdict(lift.relative) if lift and lift.relative else None
    unbounded = {"low": None, "high": None} if experiment.spec.objective else {}
    return (
        _estimate(estimate, units)
        | (unbounded if estimate.mean is None else {})
        | {
            "effective_samples": claims.sums(arm).samples,
            "lift": {"absolute": _gain(lift.absolute, units), "relative": relative}
            if lift
            else None,
        }
    )


def _gain(gain: Interval | None, units: RewardSpec) -> dict[str, float] | None:
    """Above 0 is better, whatever the goal."""
    if gain is None:
        return None
    # Or the gain of traffic that follows the baseline would show as -9.5e-18.
    ends, span = asdict(gain).items(), units.max - units.min
    return {key: value * span if abs(value) > 1e-13 else 0.0 for key, value in ends}


def _arms(report: ArmsReport, units: RewardSpec, by_arm: dict[str, ArmCounts]) -> dict[str, Any]:
    arms = {}
    for name, estimate in report.arms.items():
        counts = by_arm.get(name) or ArmCounts()
        arms[name] = _estimate(estimate, units) | {
            "effective_samples": estimate.effective_samples,
            "eliminated": estimate.eliminated,
            "current": None if estimate.current is None else units.from_unit(estimate.current),
            "down": estimate.down,
            "decisions": counts.decisions,
            "rewards": counts.rewards,
            "mean_reward": counts.total / counts.rewards if counts.rewards else None,
            "recent_reward": counts.recent,
        }
    winner = report.winner and printable(report.winner)
    return {
        "answer": f"{winner} wins, so use it: it has passed the policy's own test."
        if winner
        else "Keep it running: its policy has named no winner, so the best arm may yet change.",
        "ahead": report.winner,
        "winner": report.winner,
        "waiting_arm": report.waiting_arm,
        "epoch": report.epoch,
        "arms": arms,
        **({"context": _context(report.context, units)} if report.context else {}),
    }


def _context(report: ContextReport, units: RewardSpec) -> dict[str, Any]:
    """A lead above 0 is better, whatever the goal."""
    best = [replace(each, lead=each.lead * (units.max - units.min)) for each in report.best]
    down = [
        replace(each, current=units.from_unit(each.current), usual=units.from_unit(each.usual))
        for each in report.down
    ]
    summary: dict[str, Any] = json.decode(json.encode(replace(report, best=best, down=down)))
    return summary


def _tree(report: TreeReport, units: RewardSpec, probe: Probe | None) -> dict[str, Any]:
    leaves = [
        {"arm": leaf.arm, "cell": leaf.cell, "depth": leaf.depth} | _estimate(leaf, units)
        for leaf in report.leaves
    ]
    return {
        "answer": "Keep it running: a search names no winner, and its best setting may yet move.",
        "gain": _gain(Interval(*report.gain) if report.gain else None, units),
        "probe": probe and {"arm": probe.arm, "share": probe.share, "since": probe.since},
        "nodes": report.nodes,
        "depth": report.depth,
        "leaves": leaves,
    }


def _estimate(estimate: Estimate, units: RewardSpec) -> dict[str, Any]:
    ends = sorted(map(units.from_unit, (estimate.low, estimate.high)))
    low, high = (end if math.isfinite(end) else None for end in ends)
    mean = None if estimate.mean is None else units.from_unit(estimate.mean)
    return {"pulls": estimate.pulls, "mean": mean, "low": low, "high": high}


def _order(order: ArmOrder) -> dict[str, Any]:
    since, until = _time(order.since), _time(order.until)
    return {"arm": order.arm, "since": since, "until": until, "by": order.by, "why": order.why}


def _time(millis: int | None) -> str | None:
    return None if millis is None else iso_time(millis)
