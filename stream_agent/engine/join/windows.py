"""For how long after an exposure each metric counts."""

import re
from typing import NamedTuple

from stream_agent.protocol import limits
from stream_agent.protocol.names import quoted

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


class Window(NamedTuple):
    """In milliseconds. The terms of an objective are `read` together, when the last has closed."""

    length: int
    once: bool
    read: int


def window_millis(given: str | float) -> int:
    """Raises ValueError.

    >>> window_millis("1.5h"), window_millis(30)
    (5400000, 30000)
    """
    if isinstance(given, str):
        if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?(ms|[smhdw])", given)):
            raise ValueError(f'a window is a time such as "30s", "1h" or "7d", not {quoted(given)}')
        given = float(found[1]) * _UNITS[found[2]]
    if not 0.001 <= given <= limits.SECONDS:
        raise ValueError(f"a window lasts from 1 ms to {limits.SECONDS // 86_400} days")
    return round(1000 * given)
