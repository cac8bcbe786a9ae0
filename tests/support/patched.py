"""Workers whose code is patched from outside before they start."""

import sys
import textwrap


def patched(*snippets):
    """A program for `Deployment.spawn`: these snippets of Python, and then `stream-agent`."""
    start = "from stream_agent.cli.main import main; main()"
    return [sys.executable, "-c", "\n".join([*map(textwrap.dedent, snippets), start])]


QUICK_TIMERS = """
    from unittest.mock import patch
    patch("stream_agent.store.ledger._SNAPSHOT_AGE_MILLIS", 100).start()
    patch("stream_agent.store.ledger._CHECKPOINT_MILLIS", 100).start()
    patch("stream_agent.worker.app._TRIM_SECONDS", 0.3).start()
    patch("stream_agent.worker.notices.INTERVAL_SECONDS", 1.0).start()
"""
"""Snapshots, trims and log summaries come within a second."""
