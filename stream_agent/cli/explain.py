"""What an experiment will do, in plain words."""

from collections.abc import Mapping
from functools import partial

from stream_agent.engine.catalog import is_pattern
from stream_agent.engine.metrics.goal import Goal
from stream_agent.engine.spec import Spec, StepSpec
from stream_agent.engine.split.allocation import scaled, within
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Parameter
from stream_agent.protocol.names import counted

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def duration(seconds: float) -> str:
    """A length of time, in the largest unit of which it is at least two.

    >>> duration(9000)
    '2.5 hours'
    """
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("second", 1))
    amount = f"{seconds / size:,.0f}" if seconds >= 100 * size else f"{seconds / size:.3g}"
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def explain(name: str, spec: Spec) -> list[str]:
    """Sentences for `stream-agent check`."""
    sentences = []
    if is_pattern(name):
        sentences.append("Each matching name becomes an experiment on its first event.")
    if spec.idle_seconds:
        sentences.append(f"One that is idle for {duration(spec.idle_seconds)} is forgotten.")
    ranges = (_range(*each) for each in (spec.parameters or {}).items())
    choice = f"among {', '.join(spec.arms)}" if spec.arms else " and ".join(ranges)
    reward, verb = spec.reward, "divides the traffic" if spec.splits else "chooses"
    aim = f"the mean of {_sum(spec.goal)}" if spec.goal and spec.objective else "the reward"
    sentences.append(f"{spec.policy_name} {verb} {choice}, to {spec.units.goal} {aim}.")
    if spec.objective is None:
        sentences.append(
            f"Rewards lie in [{reward.min:g}, {reward.max:g}]; one outside is "
            f"{'clipped' if reward.out_of_range == 'clip' else 'rejected'}."
        )
    sentences += [
        *(_goal(spec.goal, spec.step) if spec.goal else ()),
        *(_split_steps(spec) if spec.splits else _steps(spec.step)),
        *_idle_steps(name, spec),
        *_new_arms(spec),
        *_missing(spec),
        *_guard(spec),
    ]
    policy = build_policy(policy_class(spec.policy_name), spec.space, spec.options, spec.seed)
    return [*sentences, *policy.describe(), _pace(spec.step), *_advice(spec)]


def _sum(goal: Goal) -> str:
    return _added([*((f, name) for name, f in goal.terms.items()), (goal.constant, "")])


def _added(terms: list[tuple[float, str]]) -> str:
    words = ""
    for factor, name in (each for each in terms if each[0]):
        size = f"{abs(factor):g}"
        term = size if not name else name if size == "1" else f"{size} times {name}"
        words += f" {'plus' if factor > 0 else 'minus'} {term}"
    return words.removeprefix(" plus").strip() or "0"


def _goal(goal: Goal, step: StepSpec) -> list[str]:
    sentences = [f"Its metrics are {', '.join(goal.metrics)}. One that a reward lacks is unknown."]
    for name, window in goal.windows.items():
        what, length = "first amount" if window.once else "sum", duration(window.length / 1000)
        sentences.append(f"{name} is the {what} tracked within {length} of an exposure, or else 0.")
    for budget in goal.budgets:
        what = f"{budget.most:,g} {'of ' + budget.metric if budget.metric else 'requests'}"
        whose = "all arms together" if budget.arm is None else budget.arm
        sentences.append(f"It paces {whose} to at most {what} in each {budget.per} (UTC).")
        if budget.is_brief and not (step.seconds or step.on_request):
            sentences.append("Warning: so short a budget needs `step.seconds`, to follow a surge.")
    for each in goal.constraints:
        what = f"percentile {100 * each.quantile:g}" if each.quantile else "the mean"
        limit = _added([(each.factor, "the baseline's"), (each.constant, "")])
        bound = f"at {'most' if each.sign > 0 else 'least'} {limit}"
        sentences.append(f"Over all traffic, it keeps {what} of {each.metric} {bound}.")
    if len(goal.budgets) + len(goal.constraints) > 1:
        sentences.append("If these cannot all hold, they count in this order.")
    return sentences


def _new_arms(spec: Spec) -> list[str]:
    if not spec.new_arms:
        return []
    idle = duration(spec.arm_idle_seconds)
    return [f"An arm joins by its first reward, and leaves if it is not offered for {idle}."]


def _split_steps(spec: Spec) -> list[str]:
    step = spec.step
    if step.on_request:
        pace = "Each request gets a draw of its own from the newest weights."
    elif step.seconds is None:
        pace = f"New weights are published after every {counted(step.rewards or 1, 'trial')}."
    else:
        also = f", after {counted(step.rewards, 'trial')}" if step.rewards else ""
        length = duration(step.seconds)
        pace = f"New weights are published after {length}{also}, or as soon as an arm jumps."
    shares = spec.baseline_weights.items()
    baseline = _percentages(spec.baseline_weights) if spec.baseline else "an even split"
    baseline = f"the baseline ({baseline})"
    if spec.rollout == 0 and (moved := _guarded_baseline(spec)):
        shares = moved.items()
        steering = (
            f"Warning: shadow mode moves traffic, as {baseline} breaks the guards. "
            f"It publishes {_percentages(moved)}."
        )
    elif spec.rollout == 0:
        steering = f"In shadow mode it publishes {baseline}, and says what it would have gained."
    elif spec.rollout < 1:
        steering = f"It steers {100 * spec.rollout:g}% of the traffic, and {baseline} has the rest."
    else:
        steering = f"It steers all the traffic, and measures its gain over {baseline}."
    sentences = [pace, "A reward for any arm teaches it, however late.", steering]
    if spec.rollout == 0 and not all(share for _, share in shares):
        sentences.append("An arm that gets no traffic cannot be judged: try rollout = 0.05.")
    if spec.context:
        features = ", ".join(f"{name} (a {kind})" for name, kind in spec.context.items())
        sentences.append(f"It chooses by {features}.")
    return sentences


def _percentages(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{arm} {100 * share:.3g}%" for arm, share in weights.items() if share)


def _guarded_baseline(spec: Spec) -> dict[str, float] | None:
    """The baseline as the guards leave it, if they change it."""
    baseline = spec.baseline_weights
    guarded = within(spec.guard, partial(scaled, baseline), list(baseline))
    return guarded if any(abs(guarded[arm] - baseline[arm]) > 1e-9 for arm in baseline) else None


def _idle_steps(name: str, spec: Spec) -> list[str]:
    """Timed steps publish whether or not anyone listens, which adds up over a pattern's names."""
    if spec.step.seconds is None:
        return []
    if spec.step.rest_when_idle:
        return ["A step that has had no reward rests until one comes."]
    if not is_pattern(name):
        return []
    decision_bytes = 160 + (110 * len(spec.arm_names) if spec.splits else 0)
    gigabytes = 1000 * decision_bytes * 86_400 / spec.step.seconds / 1e9
    if gigabytes < 1:
        return []
    return [
        f"Warning: every 1,000 names publish about {gigabytes:,.0f} GB of decisions a day, even "
        "with no traffic. Set step.rest_when_idle = true, so that idle ones publish nothing."
    ]


def _advice(spec: Spec) -> list[str]:
    step = spec.step
    if spec.splits or len(spec.arm_names) < 2:
        return []
    if step.on_request:
        why = "servers would draw from published weights, and wait for no answer"
    elif step.quota > 1:
        why = "a probe would take only a share of the traffic, and each reward would count"
    else:
        return []
    return [f'If each request may take its own arm, use policy = "split": {why}.']


def _range(name: str, parameter: Parameter) -> str:
    scale = " on a log scale" if parameter.scale == "log" else ""
    step = f" in steps of {parameter.step:g}" if parameter.step else ""
    return f"{name} from {parameter.min:g} to {parameter.max:g}{scale}{step}"


def _steps(step: StepSpec) -> list[str]:
    rewards = f"{step.rewards or 1:,} reward{'s' if (step.rewards or 1) > 1 else ''}"
    grace = duration(step.grace / 1000)
    if step.on_request:
        return [
            f"Each request starts a step, which settles with {rewards} or after {grace}.",
            f"Past {step.max_open:,} open steps, the oldest settles early.",
        ]
    ends = rewards if step.seconds is None else duration(step.seconds)
    if step.seconds and step.rewards:
        ends += f" or {rewards}, whichever comes first"
    sentences = [
        f"A step ends after {ends}, and settles {f'{grace} later' if step.grace else 'at once'}."
    ]
    if step.follows_lag:
        sentences.append("If rewards come after that, steps stay open for as long as they take.")
    elif step.quota == 1 and not step.grace:
        sentences.append(
            "That suits one loop that waits for each decision. With many servers most rewards "
            "would be late: leave step.grace_seconds out."
        )
    return sentences


def _missing(spec: Spec) -> list[str]:
    if spec.reward.missing is None:
        return []
    if spec.splits and not spec.step.on_request:
        return ["reward.missing has no effect: report each trial, or use requested steps."]
    if not spec.step.grace or not (spec.step.seconds or spec.step.on_request):
        return ["reward.missing has no effect: it needs timed or requested steps, with some grace."]
    missing = spec.reward.missing
    return [f"A step with no reward counts as {missing:g}, unless the other arms are silent too."]


def _guard(spec: Spec) -> list[str]:
    sentences = []
    if spec.guard.bounds_shares:
        bounds = ((arm, *spec.guard.shares(arm)) for arm in spec.arms or ())
        listed = ", ".join(f"{arm} {100 * low:g}-{100 * high:g}%" for arm, low, high in bounds)
        sentences.append(
            f"Shares of the {'traffic' if spec.splits else 'steps'} stay within: {listed}."
        )
    if share := spec.guard.probe_share:
        sentences.append(f"A probe gets {100 * share:g}% of the traffic, and `best` the rest.")
    if spec.guard.min_seconds:
        sentences.append(f"Each new choice stays for {duration(spec.guard.min_seconds)} or more.")
    return sentences


def _pace(step: StepSpec) -> str:
    if step.on_request:
        return "1,000 steps take 1,000 requests."
    if step.seconds is None:
        return f"1,000 steps take {1000 * (step.rewards or 1):,} rewards."
    return f"1,000 steps take {'at most ' if step.rewards else ''}{duration(1000 * step.seconds)}."
