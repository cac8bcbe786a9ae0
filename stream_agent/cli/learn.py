"""`learn`: starts a running experiment from a log."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from stream_agent.cli.arguments import (
    UNANSWERED,
    WAIT_SECONDS,
    ArmColumn,
    By,
    ConfigFile,
    ContextColumns,
    Decimal,
    Encoding,
    LogFile,
    OneName,
    ProbabilityColumn,
    RewardColumn,
    TimeColumn,
    Wait,
    check_one_name,
    context_columns,
    login,
    mark_of,
)
from stream_agent.cli.offline_view import progress_bar
from stream_agent.cli.text import describe_arm, number, table
from stream_agent.config.file import load_config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.metrics.goal import REWARD
from stream_agent.engine.spec import Spec
from stream_agent.errors import UserError
from stream_agent.protocol.history import PastTally
from stream_agent.protocol.names import counted, quoted

if TYPE_CHECKING:
    from stream_agent.offline.learn.plan import Plan


class Overlap(StrEnum):
    SKIP = "skip"
    LEARN = "learn"


def learn(
    call: typer.Context,
    config: ConfigFile,
    experiment: OneName,
    file: LogFile,
    arm: ArmColumn = None,
    reward: RewardColumn = None,
    probability: ProbabilityColumn = None,
    time: TimeColumn = None,
    context: ContextColumns = None,
    logged_as: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its name in JSON Lines, if that was another."),
    ] = None,
    overlap: Annotated[
        Overlap | None,
        typer.Option(help="What to do with rows that it may or may not have had already."),
    ] = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
    by: By = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Teach a running split experiment from a log. Running it again does no harm."""
    from stream_agent.admin.learning import experience_of, send_parts
    from stream_agent.admin.session import visit
    from stream_agent.offline.learn.plan import plan_for
    from stream_agent.offline.read.layout import LogLayout
    from stream_agent.offline.read.log import read_log

    context = context_columns(call, context)
    loaded = load_config(config, os.environ)
    check_one_name("learn", experiment)
    spec = Catalog(loaded.experiments).spec_for(experiment)
    if spec is None:
        raise UserError(f"{config} has no experiment {quoted(experiment)}")
    if not spec.splits:
        raise UserError(f'learn needs policy = "split", and {experiment} has {spec.policy_name}')
    metrics = list(spec.goal.metrics) if spec.goal else []
    if reward and spec.objective and REWARD not in metrics:
        raise UserError(f"{experiment} takes no --reward: name the columns {', '.join(metrics)}")
    layout = LogLayout(
        metrics=metrics if spec.objective or len(metrics) > 1 else (),
        arm=arm,
        reward=reward,
        probability=probability,
        time=time,
        context=[_with_kind(name, spec) for name in context],
        experiment=logged_as or experiment,
        decimal=mark_of(decimal),
        encoding=encoding,
    )
    with progress_bar("Reading") as progress:
        whole = read_log(file, layout, progress, traced=True)
    if not spec.arm_names.intersection(whole.arms):
        raise UserError(
            f"the log has none of the experiment's arms: it has {quoted(list(whole.arms))}, and "
            f"{experiment} has {quoted(sorted(spec.arm_names))}"
        )

    capacity = loaded.limits.experiments
    had = visit(loaded.kafka, lambda cluster: experience_of(cluster, experiment, capacity))
    plan = plan_for(whole, spec, had, overlap.value if overlap else None)
    parts = plan.unsent + plan.parts
    sender = by or login()
    if parts and not visit(
        loaded.kafka, lambda cluster: send_parts(cluster, experiment, parts, sender, wait)
    ):
        typer.echo(
            "stream-agent: no worker has answered. Run this again when one is up: it goes on "
            "from where it stopped, and nothing is learned twice.",
            err=True,
        )
        sys.exit(UNANSWERED)
    warnings = (f"Warning: {warning}" for warning in plan.warnings)
    typer.echo("\n".join([*_outcome(experiment, spec, plan), *whole.notes, *warnings]))


def _with_kind(name: str, spec: Spec) -> str:
    """The experiment declares each feature's kind. A flag may repeat it, as one for `evaluate`."""
    if (
        name
        in {f"{feature}:{kind}" for feature, kind in spec.context.items()} - spec.context.keys()
    ):
        return name
    if name not in spec.context:
        declared = ", ".join(f"{feature}:{kind}" for feature, kind in spec.context.items())
        raise UserError(
            f"--context {quoted(name)} is not among the experiment's features: {declared or 'none'}"
        )
    return f"{name}:{spec.context[name]}"


def _outcome(name: str, spec: Spec, plan: "Plan") -> Iterator[str]:
    from stream_agent.offline.findings import listed
    from stream_agent.offline.learn.overlap import LEARNED_BEFORE

    log = plan.new
    pulls = dict(zip(log.arms, map(round, log.tabulate(None, log.counts)[0]), strict=True))
    if plan.unsent:
        yield "The run that was cut short is now finished."
    if plan.parts:
        learned = sum(pulls[arm] for arm in pulls if arm in spec.arm_names)
        yield f"{name} has learned from {counted(learned, 'trial')}.\n"
        tallies = [tally for part in plan.parts for tally in part.tallies]
        for metric in log.metrics or [""]:
            if own := [each for each in tallies if (each.metric or "") == metric]:
                yield from _table(pulls, own, metric or "mean")
    elif not plan.unsent:
        is_known = not len(log) and plan.left_out.keys() == {LEARNED_BEFORE}
        finding = "has learned this log already" if is_known else "finds no new trial in this log"
        yield f"{name} {finding}. Nothing was sent."
    for cause, count in plan.left_out.items():
        yield f"Left out: {counted(count, 'row')} ({cause})."
    if others := {arm: n for arm, n in pulls.items() if n and arm not in spec.arm_names}:
        yield (
            f"Left out: {counted(sum(others.values()), 'trial')}, as {name} has no such arms: "
            f"{listed(list(map(describe_arm, others)))}."
        )


def _table(pulls: Mapping[str, int], tallies: Sequence[PastTally], title: str) -> Iterator[str]:
    counts, totals = dict.fromkeys(pulls, 0), dict.fromkeys(pulls, 0.0)
    for tally in tallies:
        counts[tally.arm] += tally.count
        totals[tally.arm] += tally.sum
    rows = [
        [describe_arm(arm), f"{pulls[arm]:,}", f"{count:,}", number(totals[arm] / count)]
        for arm, count in counts.items()
        if count
    ]
    yield from table(["arm", "trials", "counted as", title], rows)
