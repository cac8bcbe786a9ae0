"""What a split experiment stores besides what every experiment does."""

from typing import Any

from msgspec import Struct, field

from stream_agent.engine.alarms import Alarm
from stream_agent.engine.split.timeline import Reading
from stream_agent.policies.rng import Rng
from stream_agent.protocol.history import Outline, Period
from stream_agent.stats.evidence import Evidence
from stream_agent.stats.losses import Losses
from stream_agent.stats.probabilities import Adherence


class LearnedLog(Struct, array_like=True, gc=False):
    """How many of a log's parts have been learned, and as how many trials they counted."""

    rows: int
    parts: int
    done: int = 0
    trials: int = 0
    outline: Outline | None = None
    period: Period | None = None
    """Its trials that may still come live."""

    @property
    def is_whole(self) -> bool:
        return self.done >= self.parts


class SplitState(Struct, array_like=True):
    """What an experiment with split steps remembers besides what every one does.

    But for `rng`, it changes only with trials, so most changes of the experiment leave it out.
    """

    rng: Rng
    gain_of_format_2: Any = None
    adherence: Adherence = field(default_factory=Adherence)
    logs: dict[str, LearnedLog] = {}
    evidence: Evidence = field(default_factory=Evidence)
    losses: Losses = field(default_factory=Losses)
    alarms: list[Alarm] = []
    strays: list[str] = []
    """Arms that have been played while they had no share."""
    busiest: int = 0
    """The most trials that have come in one step."""
    metrics: dict[str, Evidence] = {}
    """Each in its own units. `evidence` is the objective's."""
    timeline: list[Reading] = []
    """In a change, only the new readings."""

    @property
    def all_evidence(self) -> list[Evidence]:
        return [self.evidence, *self.metrics.values()]
