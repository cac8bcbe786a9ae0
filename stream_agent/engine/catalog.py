"""Which spec governs an experiment's name."""

import fnmatch
import re
from collections.abc import Mapping
from functools import lru_cache

from stream_agent.engine.spec import Spec


def is_pattern(name: str) -> bool:
    return "*" in name


@lru_cache(maxsize=4096)
def matcher(pattern: str) -> re.Pattern[str]:
    """Only `*` is special: fnmatch's other wildcards are wrapped to stand for themselves."""
    return re.compile(fnmatch.translate(re.sub(r"([?\[])", r"[\1]", pattern)))


class Catalog:
    """An exact name wins over a pattern, and a longer pattern over a shorter one.

    `fallback` holds another worker's newer tables. They serve only names that `specs` lacks, so
    that a rolling restart rejects no event for an experiment that it adds.
    """

    def __init__(
        self, specs: Mapping[str, Spec], fallback: Mapping[str, Spec] | None = None
    ) -> None:
        self.specs = dict(specs)
        self._fallback = Catalog(fallback) if fallback else None
        self.fixed = {name: spec for name, spec in specs.items() if not is_pattern(name)}
        patterns = sorted(filter(is_pattern, specs), key=lambda name: name.count("*") - len(name))
        self._patterns = [(matcher(name), specs[name]) for name in patterns]

    def spec_for(self, name: str) -> Spec | None:
        spec = self.own_spec_for(name)
        return self._fallback.spec_for(name) if spec is None and self._fallback else spec

    def own_spec_for(self, name: str) -> Spec | None:
        if name in self.fixed:
            return self.fixed[name]
        return next((spec for pattern, spec in self._patterns if pattern.match(name)), None)
