"""`history`: what an experiment decided at some time, and why."""

import os
import re
from datetime import UTC, datetime, time, timedelta
from typing import Annotated

import typer

from stream_agent.cli.arguments import (
    ConfigFile,
    OneName,
    check_one_name,
)
from stream_agent.cli.text import print_json
from stream_agent.clock import wall_clock
from stream_agent.config.file import load_config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.spec import millis
from stream_agent.errors import UserError
from stream_agent.protocol.names import quoted

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_FORMS = "03:12, 2026-01-05T03:12, 03:12+01:00, or 15m for so long ago"
_USUAL_SPAN = "10m"


def history(
    config: ConfigFile,
    experiment: OneName,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"One moment, in UTC by default: {_FORMS}.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"The start of a span.  [default: {_USUAL_SPAN}]"),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Its end.  [default: now]")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also show decisions that changed little.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every decision as JSON.")] = False,
) -> None:
    """Show the decisions of some time, with the estimates and orders behind them."""
    from stream_agent.admin.history import read_past
    from stream_agent.admin.session import visit
    from stream_agent.cli import history_view as view

    loaded, now = load_config(config, os.environ), wall_clock()
    check_one_name("history", experiment)
    if at and until:
        raise UserError("give --at or --until, not both")
    end = read_time("--at" if at else "--until", at or until or "0s", now)
    if end > now:
        if at:
            raise UserError(
                f"--at {at} has not come yet; times are in UTC unless they say otherwise"
            )
        end = now
    is_moment = bool(at) and not since
    start = read_time("--since", since, now) if since else read_time("", _USUAL_SPAN, end)
    if start > end:
        raise UserError(f"--since {since} is after the end of the span")
    start = end if is_moment else start
    is_news = (lambda last, new: True) if everything or as_json else view.is_news
    past = visit(loaded.kafka, lambda cluster: read_past(cluster, experiment, start, end, is_news))
    spec = Catalog(loaded.experiments).spec_for(experiment)
    if not (spec or past.in_force or past.oldest or past.had_expired):
        raise UserError(f"{loaded.kafka.app_id} has no experiment {quoted(experiment)}")
    if as_json:
        print_json(view.figures(experiment, past))
    else:
        lines = view.moment(experiment, past, spec) if is_moment else view.span(experiment, past)
        typer.echo("\n".join(lines))


def read_time(flag: str, text: str, now: int) -> int:
    """Milliseconds since 1970. A time of day means the last time that it came.

    >>> [read_time("--at", text, 90_000_000) for text in ("00:30", "23:00", "1h", "1970-01-01")]
    [88200000, 82800000, 86400000, 0]
    """
    try:
        if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text):
            return max(0, now - millis(float(ago[1]) * _SECONDS[ago[2]]))
        if re.match(r"\d\d?:", text):
            clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            today = datetime.fromtimestamp(now / 1000, clock.tzinfo or UTC)
            moment = datetime.combine(today, clock, today.tzinfo)
            moment -= timedelta(days=moment > today)
        else:
            moment = datetime.fromisoformat(text)
        return max(0, millis(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))
    except (ValueError, IndexError):
        raise UserError(f"{flag}: {quoted(text)} is not a time; write {_FORMS}") from None
