"""An operator's orders: `pin`, `unpin`, `pause`, `resume`, `add`, `rollout`, `reset`."""

import contextlib
import difflib
import math
import os
import sys
from typing import Annotated

import typer

from stream_agent.cli.arguments import (
    UNANSWERED,
    WAIT_SECONDS,
    By,
    ConfigFile,
    Name,
    Wait,
    check_name,
    login,
)
from stream_agent.cli.explain import duration
from stream_agent.cli.text import describe_arm
from stream_agent.config.file import Config, load_config
from stream_agent.engine.catalog import Catalog
from stream_agent.errors import UserError
from stream_agent.policies.spaces import Arm
from stream_agent.protocol.messages import Action
from stream_agent.protocol.names import quoted

ArmName = Annotated[str, typer.Argument(metavar="ARM", help="The arm's name.")]
Why = Annotated[str | None, typer.Option(help="The reason, for `status` and the audit topic.")]


def pin(
    config: ConfigFile,
    experiment: Name,
    arm: Annotated[
        list[str], typer.Argument(metavar="ARM", help="An arm, or a setting: price=7.5 limit=20")
    ],
    seconds: Annotated[float | None, typer.Option(help="Unpin by itself after this long.")] = None,
    by: By = None,
    why: Why = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Play one arm or setting from now on, whatever the policy would choose."""
    loaded = load_config(config, os.environ)
    _order(loaded, "pin", experiment, _read_arm(loaded, experiment, arm), by, why, wait, seconds)


def unpin(
    config: ConfigFile, experiment: Name, by: By = None, why: Why = None, wait: Wait = WAIT_SECONDS
) -> None:
    """Hand the choice back to the policy."""
    _order(load_config(config, os.environ), "unpin", experiment, None, by, why, wait)


def pause(
    config: ConfigFile,
    experiment: Name,
    arm: ArmName,
    seconds: Annotated[float | None, typer.Option(help="Resume by itself after this long.")] = None,
    by: By = None,
    why: Why = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Stop playing an arm. What was learned about it is kept."""
    _order(load_config(config, os.environ), "pause", experiment, arm, by, why, wait, seconds)


def resume(
    config: ConfigFile,
    experiment: Name,
    arm: ArmName,
    by: By = None,
    why: Why = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Let a paused arm be played again."""
    _order(load_config(config, os.environ), "resume", experiment, arm, by, why, wait)


def add(
    config: ConfigFile,
    experiment: Name,
    arm: ArmName,
    by: By = None,
    why: Why = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Give an experiment one more arm. What it has learned about the others is kept."""
    _order(load_config(config, os.environ), "add", experiment, arm, by, why, wait)


def rollout(
    config: ConfigFile,
    experiment: Name,
    share: Annotated[
        str, typer.Argument(metavar="SHARE", help="From 0 to 1, or a percentage such as 25%.")
    ],
    by: By = None,
    why: Why = None,
    wait: Wait = WAIT_SECONDS,
) -> None:
    """Let the policy steer this share of a split experiment. The baseline keeps the rest."""
    loaded = load_config(config, os.environ)
    _order(loaded, "rollout", experiment, None, by, why, wait, share=_read_share(share))


def reset(
    config: ConfigFile, experiment: Name, by: By = None, why: Why = None, wait: Wait = WAIT_SECONDS
) -> None:
    """Forget what an experiment has learned. Its pin, pauses and step numbers stay."""
    _order(load_config(config, os.environ), "reset", experiment, None, by, why, wait)


def _order(
    config: Config,
    action: Action,
    experiment: str,
    arm: Arm | None,
    by: str | None,
    why: str | None,
    wait: float,
    seconds: float | None = None,
    share: float | None = None,
) -> None:
    from stream_agent.admin.commands import new_command, send_command
    from stream_agent.admin.session import visit

    check_name(experiment)
    command = new_command(
        command=action,
        experiment=experiment,
        arm=arm,
        seconds=seconds,
        share=share,
        by=by or login(),
        why=why,
    )
    receipt = visit(config.kafka, lambda cluster: send_command(cluster, command, wait))
    order = f"{action} {experiment}"
    order += "" if arm is None else f" {describe_arm(arm)}"
    order += "" if seconds is None else f" for {duration(seconds)}"
    order += "" if share is None else f" {100 * share:g}%"
    if receipt is None:
        typer.echo(
            f"stream-agent: no worker has answered in {duration(wait)}. The command ({order}) is "
            "stored, and will be applied when one does; do not send it again.",
            err=True,
        )
        sys.exit(UNANSWERED)
    if receipt.status == "refused":
        raise UserError(f"refused: {order}: {receipt.message}")
    typer.echo(f"Accepted: {order}")
    if receipt.created:
        typer.echo(f"stream-agent: warning: {_made_anew(config, experiment)}", err=True)


def _made_anew(config: Config, experiment: str) -> str:
    """A slip in a name that still matches its pattern leaves the traffic where it was."""
    from stream_agent.admin.session import visit
    from stream_agent.admin.status import read_status

    warning = f"there was no experiment {quoted(experiment)}, so this order has made a new one."
    with contextlib.suppress(UserError):
        capacity = config.limits.experiments
        known = visit(config.kafka, lambda cluster: read_status(cluster, "*", capacity)).experiments
        if near := difflib.get_close_matches(experiment, known.keys() - {experiment}, n=1):
            return f"{warning} Did you mean {quoted(near[0])}?"
    return warning


def _read_arm(config: Config, experiment: str, words: list[str]) -> Arm:
    """An arm's name may hold `=`, so the configuration says whether the words are a setting."""
    spec, text = Catalog(config.experiments).spec_for(experiment), " ".join(words)
    if spec.arms if spec else "=" not in text:
        return text
    setting: dict[str, float] = {}
    for pair in ",".join(words).split(","):
        name, _, number = (part.strip() for part in pair.rpartition("="))
        if not pair.strip():
            continue
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not name or name in setting or not math.isfinite(value):
            example = " ".join(f"{n}=NUMBER" for n in (spec and spec.parameters) or ["NAME"])
            raise UserError(
                f"{quoted(text)} is not a setting; write {example}, with decimal points"
            )
        setting[name] = value
    return setting


def _read_share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise UserError(f"SHARE: {quoted(text)} is not a share; write one such as 0.25 or 25%")
    return share
