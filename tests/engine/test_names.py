"""A class's name means one thing in the whole package."""

import re
from collections import defaultdict
from pathlib import Path

import stream_agent

PACKAGE = Path(stream_agent.__file__).parent


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for name in re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE):
            homes[name].append(path.relative_to(PACKAGE).as_posix())
    assert homes["Roster"] == ["engine/roster.py"]
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}
