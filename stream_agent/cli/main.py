"""The `stream-agent` program.

Each command imports its machinery when it runs, so that `--help` and `pipe` never load Faust.
"""

import sys

import typer

from stream_agent.cli import agent, history, learn, local, logs, offline, operate, serve, state
from stream_agent.errors import UserError

app = typer.Typer(
    help="Learn one repeated choice from rewards on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _commands() -> None:
    pass


app.command()(agent.run)
app.command()(serve.serve)
app.command()(agent.check)
app.command()(agent.pipe)
app.command()(operate.status)
app.command()(operate.pin)
app.command()(operate.unpin)
app.command()(operate.pause)
app.command()(operate.resume)
app.command()(operate.rollout)
app.command()(operate.reset)
app.command()(history.history)
app.command()(learn.learn)
app.add_typer(state.app, name="state")
app.command()(local.demo)
app.command()(local.broker)
app.command()(offline.simulate)
app.command()(offline.replay)
app.command()(logs.evaluate)


def main() -> None:
    """Run the command line. A user's mistake ends in one line on stderr."""
    try:
        app()
    except UserError as error:
        sys.exit(f"stream-agent: {error}")
