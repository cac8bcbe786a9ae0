"""`learn`: starts a running experiment from a log."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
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
from stream_agent.engine.spec import Spec
from stream_agent.errors import UserError
from stream_agent.protocol.history import PastTally
from stream_agent.protocol.names import counted, quoted

if TYPE_CHECKING:
    from stream_agent.engine.results import LearnedLog
    from stream_agent.offline.log.rows import Log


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
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
    by: By = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Teach a running split experiment from a log. Running it again does no harm."""
    from stream_agent.admin.learning import in_parts, learned_logs, send_parts
    from stream_agent.admin.session import visit
    from stream_agent.offline.log.layout import Layout
    from stream_agent.offline.log.reading import read_log
    from stream_agent.offline.log.summary import fingerprint, summarize, within_range
    from stream_agent.offline.log.weighting import weigh

    context = context_columns(call, context)
    loaded = load_config(config, os.environ)
    check_one_name("learn", experiment)
    spec = Catalog(loaded.experiments).spec_for(experiment)
    if spec is None:
        raise UserError(f"{config} has no experiment {quoted(experiment)}")
    if not spec.splits:
        raise UserError(f'learn needs policy = "split", and {experiment} has {spec.policy_name}')
    layout = Layout(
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
        whole = read_log(file, layout, progress)
    if not spec.arm_names.intersection(whole.arms):
        raise UserError(
            f"the log has none of the experiment's arms: it has {quoted(list(whole.arms))}, and "
            f"{experiment} has {quoted(sorted(spec.arm_names))}"
        )

    capacity, name = loaded.limits.experiments, fingerprint(whole)
    known = visit(loaded.kafka, lambda cluster: learned_logs(cluster, experiment, capacity))
    if name in known and known[name].is_whole:
        typer.echo(f"{experiment} has learned this log already. Nothing was sent.")
        return
    old = _rows_learned(whole, known)
    log = within_range(whole.part(slice(old, None)), spec.reward)
    weighting = weigh(log)
    tallies = summarize(log, weighting, spec.reward, spec.arm_names)
    if not tallies:
        raise UserError("the log has no new trial of the experiment's arms")
    parts = in_parts(name, len(whole), tallies)
    if name in known and known[name].parts == len(parts):
        del parts[: known[name].done]
    sender = by or login()
    if not visit(
        loaded.kafka, lambda cluster: send_parts(cluster, experiment, parts, sender, wait)
    ):
        typer.echo(
            "stream-agent: no worker has answered. Run this again when one is up: it goes on "
            "from where it stopped, and nothing is learned twice.",
            err=True,
        )
        sys.exit(UNANSWERED)
    notes = [*whole.notes, *(f"Warning: {warning}" for warning in weighting.warnings)]
    if old:
        notes.insert(
            0, f"Its first {counted(old, 'row')} had been learned before, so were left out."
        )
    typer.echo("\n".join([*_outcome(experiment, spec, log, tallies), *notes]))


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


def _rows_learned(log: "Log", known: Mapping[str, "LearnedLog"]) -> int:
    """How many rows at its start were learned before the file grew."""
    from stream_agent.offline.log.summary import fingerprint

    earlier = ((each.rows, name) for name, each in known.items() if each.is_whole)
    for rows, name in sorted(earlier, reverse=True):
        if rows < len(log) and fingerprint(log.part(slice(rows))) == name:
            return rows
    return 0


def _outcome(name: str, spec: Spec, log: "Log", tallies: Sequence[PastTally]) -> Iterator[str]:
    from stream_agent.offline.comparison import listed

    pulls = dict(zip(log.arms, map(round, log.tabulate(None, log.counts)[0]), strict=True))
    counts, totals = dict.fromkeys(pulls, 0), dict.fromkeys(pulls, 0.0)
    for tally in tallies:
        counts[tally.arm] += tally.count
        totals[tally.arm] += tally.sum
    rows = [
        [describe_arm(arm), f"{pulls[arm]:,}", f"{count:,}", number(totals[arm] / count)]
        for arm, count in counts.items()
        if count
    ]
    learned = sum(pulls[arm] for arm in pulls if arm in spec.arm_names)
    yield f"{name} has learned from {counted(learned, 'trial')}.\n"
    yield from table(["arm", "trials", "counted as", "mean"], rows)
    if others := [arm for arm in pulls if pulls[arm] and arm not in spec.arm_names]:
        yield f"Left out, as {name} has no such arms: {listed(list(map(describe_arm, others)))}."
