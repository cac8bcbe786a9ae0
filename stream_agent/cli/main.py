"""The `stream-agent` program.

Each command imports its machinery when it runs, so that `--help` and `pipe` never load Faust.
"""

import gc
import sys

import typer

from stream_agent.cli import (
    agent,
    evaluate,
    history,
    learn,
    local,
    offline,
    orders,
    serve,
    state,
    status,
)
from stream_agent.errors import UserError

app = typer.Typer(
    help="Learn one repeated choice from rewards on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# For the columns that follow one `--context`.
_MORE_WORDS = {"allow_extra_args": True}

app.command()(agent.run)
app.command()(serve.serve)
app.command()(agent.check)
app.command()(agent.pipe)
app.command()(status.status)
app.command()(status.report)
app.command()(orders.pin)
app.command()(orders.unpin)
app.command()(orders.pause)
app.command()(orders.resume)
app.command()(orders.add)
app.command()(orders.rollout)
app.command()(orders.reset)
app.command()(history.history)
app.command(context_settings=_MORE_WORDS)(learn.learn)
app.add_typer(state.app, name="state")
app.command()(local.demo)
app.command()(local.broker)
app.command()(offline.simulate)
app.command(context_settings=_MORE_WORDS)(offline.replay)
app.command(context_settings=_MORE_WORDS)(evaluate.evaluate)


def main() -> None:
    """Run the command line. A user's mistake ends in one line on stderr."""
    # Batches and recoveries make many objects and no cycles, so frequent collections find nothing.
    gc.set_threshold(50_000, 20, 100)
    try:
        app()
    except UserError as error:
        sys.exit(f"stream-agent: {error}")
