"""Prints constraints that hold each of the product's dependencies at its declared floor."""

import re
import tomllib
from pathlib import Path

_FOR_DEVELOPERS = ("test", "dev", "bench")


def floors(project):
    extras = project["optional-dependencies"]
    groups = [project["dependencies"], *(v for k, v in extras.items() if k not in _FOR_DEVELOPERS)]
    for requirement in (each for group in groups for each in group):
        name, version = re.match(r"([\w.-]+)(?:\[.*\])?(?:[>=]=([\w.]+))?", requirement).groups()
        if not name.startswith(project["name"]):
            assert version, f"{name} has no floor"
            yield f"{name}=={version}"


if __name__ == "__main__":
    text = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    print(*floors(tomllib.loads(text)["project"]), sep="\n")
