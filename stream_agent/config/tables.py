"""From tables of TOML and environment variables to typed settings."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from stream_agent.errors import ConfigError

ENV_PREFIX = "STREAM_AGENT_"
T = TypeVar("T")


def convert(value: object, kind: type[T], key: str) -> T:
    try:
        # Not strict, because a value from the environment is text whatever its key's type.
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        problem = problem.replace("Object contains unknown field", "unknown key")
        where = (key + path.removesuffix("`")).removeprefix(".")
        raise ConfigError(f"{where}: {problem}" if where else problem) from None


def overrides(environ: Mapping[str, str]) -> list[str]:
    # Kubernetes sets STREAM_AGENT_PORT and the like for a service; those have no `__`.
    return sorted(name for name in environ if name.startswith(ENV_PREFIX) and "__" in name)


def override(tables: dict[str, Any], environ: Mapping[str, str]) -> None:
    """Set the key a.b from STREAM_AGENT_A__B. A list is written as in JSON, or with commas."""
    for variable in overrides(environ):
        text = environ[variable]
        *parents, key = variable.removeprefix(ENV_PREFIX).lower().split("__")
        table = tables
        for parent in parents:
            table = table.setdefault(_spelled(parent, table), {})
            if not isinstance(table, dict):
                raise ConfigError(f"{variable}: `{parent}` is not a table")
        key = _spelled(key, table)
        if key in ("bootstrap_servers", "reward_topics", "arms", "constraints"):
            listed = text.strip()[1:-1] if re.fullmatch(r"\s*\[.*\]\s*", text) else text
            table[key] = [item.strip(" \"'") for item in listed.split(",") if item.strip()]
        else:
            table[key] = text


def _spelled(key: str, table: dict[str, Any]) -> str:
    """The key as the file spells it, since a variable's name has no letter case."""
    return next((name for name in table if name.lower() == key), key)
