"""What an experiment will do, in plain words."""

from stream_agent.engine.catalog import is_pattern
from stream_agent.engine.spec import Spec, StepSpec
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Parameter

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
    reward = spec.reward
    sentences += [
        f"{spec.policy_name} chooses {choice}, to {reward.goal} the reward.",
        f"Rewards lie in [{reward.min:g}, {reward.max:g}]; one outside is "
        f"{'clipped' if reward.out_of_range == 'clip' else 'rejected'}.",
        *_steps(spec.step),
        *_missing(spec),
        *_guard(spec),
    ]
    policy = build_policy(policy_class(spec.policy_name), spec.space, spec.options, spec.seed)
    return [*sentences, *policy.describe(), _pace(spec.step)]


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
    if step.quota == 1 and not step.grace:
        sentences.append(
            "That suits one loop that waits for each decision. With many servers most rewards "
            "would be late: set step.seconds."
        )
    return sentences


def _missing(spec: Spec) -> list[str]:
    if spec.reward.missing is None:
        return []
    if not spec.step.grace or not (spec.step.seconds or spec.step.on_request):
        return ["reward.missing has no effect: it needs timed or requested steps, with some grace."]
    return [
        f"A step with no reward counts as {spec.reward.missing:g}, unless all steps are silent."
    ]


def _guard(spec: Spec) -> list[str]:
    sentences = []
    if spec.guard.bounds_shares:
        bounds = ((arm, *spec.guard.shares(arm)) for arm in spec.arms or ())
        listed = ", ".join(f"{arm} {100 * low:g}-{100 * high:g}%" for arm, low, high in bounds)
        sentences.append(f"Shares of the steps stay within: {listed}.")
    if spec.guard.min_seconds:
        sentences.append(f"Each new choice stays for {duration(spec.guard.min_seconds)} or more.")
    return sentences


def _pace(step: StepSpec) -> str:
    if step.on_request:
        return "1,000 steps take 1,000 requests."
    if step.seconds is None:
        return f"1,000 steps take {1000 * (step.rewards or 1):,} rewards."
    return f"1,000 steps take {'at most ' if step.rewards else ''}{duration(1000 * step.seconds)}."
