"""Which spec governs an experiment's name."""

import fnmatch
import re
from collections.abc import Mapping

from stream_agent.engine.spec import Spec


def is_pattern(name: str) -> bool:
    return "*" in name


class Catalog:
    """An exact name wins over a pattern, and a longer pattern over a shorter one."""

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self.specs = dict(specs)
        self.fixed = {name: spec for name, spec in specs.items() if not is_pattern(name)}
        patterns = sorted(filter(is_pattern, specs), key=lambda name: name.count("*") - len(name))
        # Only `*` is special: fnmatch's other wildcards are wrapped to stand for themselves.
        self._patterns = [
            (re.compile(fnmatch.translate(re.sub(r"([?\[])", r"[\1]", name))), specs[name])
            for name in patterns
        ]

    def spec_for(self, name: str) -> Spec | None:
        if name in self.fixed:
            return self.fixed[name]
        return next((spec for pattern, spec in self._patterns if pattern.match(name)), None)
