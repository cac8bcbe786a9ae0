"""Runs the offline commands as a user does."""

import base64
import json
import re
from xml.etree import ElementTree

from typer.testing import CliRunner

from stream_agent.cli.main import app


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def figures(*arguments):
    return json.loads(command(*arguments, "--json"))


def images(page):
    sources = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(s)).itertext()) for s in sources]
