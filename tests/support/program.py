"""The command line, run in the test's own process, which spares an interpreter's start."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

from stream_agent.cli.main import main


class Ended(NamedTuple):
    code: int
    out: str
    err: str


def run(*words):
    """What a shell would see."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    arguments = ["stream-agent", *map(str, words)]
    with mock.patch.object(sys, "argv", arguments), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as ending:
            code = ending.code
        if isinstance(code, str):
            print(code, file=err)
            code = 1
    return Ended(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def succeed(*words):
    """The output of a command that must succeed."""
    ended = run(*words)
    assert (ended.code, ended.err) == (0, ""), ended
    return ended.out


def fail(*words):
    """The one line of a command that must fail."""
    ended = run(*words)
    assert (ended.code, ended.out) == (1, ""), ended
    (line,) = ended.err.splitlines()
    return line
