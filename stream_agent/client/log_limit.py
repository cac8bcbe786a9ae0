"""Keeps a fault that lasts from flooding the log."""

import math
import time

_PAUSE_SECONDS = 60


class LogLimit:
    def __init__(self) -> None:
        self._allowed_at = -math.inf

    def allows(self) -> bool:
        """True once a minute at most."""
        if is_due := (now := time.monotonic()) > self._allowed_at + _PAUSE_SECONDS:
            self._allowed_at = now
        return is_due
