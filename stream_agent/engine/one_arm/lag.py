"""How many counted steps stay open after they have ended, unless the file gives a grace.

One loop that waits for each decision needs none, and its policy learns at once. Many servers end a
step with their quickest results, and the slower ones would all be late.
"""

from msgspec import Struct

_MOST_STEPS = 1000
_GROWTH, _LEAST_GROWTH = 1.25, 0.35
"""By the step, so that neither a stray reward nor one burst of old ones holds up learning."""
_DECAY, _LEAST_DECAY = 0.999, 0.01
"""Only a late reward can show that the lag is still needed, and one step in 100 pays for that."""


class Lag(Struct, array_like=True, gc=False):
    steps: float = 0.0
    wanted: int = 0
    """The lag that would have saved every reward that was late during the step in force."""

    def note_late(self, steps_behind: int | None) -> None:
        """None if the reward does not say which step it is for."""
        self.wanted = min(_MOST_STEPS, max(self.wanted, steps_behind or int(self.steps) + 1))

    def end_step(self) -> None:
        if self.wanted > self.steps:
            self.steps = min(self.wanted + 0.99, self.steps * _GROWTH + _LEAST_GROWTH)
        elif self.steps:
            self.steps = max(0.0, self.steps * _DECAY - _LEAST_DECAY)
        self.wanted = 0
