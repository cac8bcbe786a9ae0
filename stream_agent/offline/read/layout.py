"""Which column of a log holds what: as the user has said it, and as the file has it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from stream_agent.errors import UserError
from stream_agent.offline.read.cells import Mark
from stream_agent.offline.read.formats import LogSource
from stream_agent.policies.spaces import FeatureKind
from stream_agent.protocol.names import quoted

TALLY = ("count", "sum", "sum_of_squares")
_KINDS: dict[str, FeatureKind] = {"category": "category", "number": "number"}
_MOST_LISTED = 60


class LogLayout(Struct, frozen=True, kw_only=True):
    """What the user has said of the file. A column of context is NAME or NAME:KIND."""

    arm: str | None = None
    reward: str | None = None
    probability: str | None = None
    time: str | None = None
    unit: str | None = None
    context: Sequence[str] = ()
    experiment: str | None = None
    decimal: Mark | None = None
    metrics: Sequence[str] = ()
    """In place of one reward. Those that the file has are read, and it must have the first."""
    encoding: str = "utf-8-sig"
    has_rewards: bool = True
    """If not, its rows are exposures."""


class Roles:
    """The file's own name for each column that is to be read. Raises UserError."""

    def __init__(self, source: LogSource, layout: LogLayout) -> None:
        self._offered = source.names
        arm, reward, is_json = layout.arm, layout.reward, source.is_json
        if is_json:
            arm, reward = arm or "arm", reward or "reward"
        self.is_ours = is_json and arm == "arm" and reward in ("reward", "sum")
        self.is_ours &= layout.has_rewards
        """It holds our reward messages. Elsewhere, a field such as `id` may mean anything."""
        self.arm = self._find("--arm", arm)
        self.metrics = dict(self._metrics(layout))
        """The column of each."""
        self.reward = next(iter(self.metrics.values()), "")
        if layout.has_rewards and not self.reward:
            self.reward = self._find("--reward", "reward" if self.is_ours else reward)
        if self.arm == self.reward:
            raise UserError(f"--arm and --reward both name {quoted(self.arm)}")
        self.chance = self._optional("--probability", layout.probability, ["probability"])
        clocks = [name for name in ("time", "step") if name in source.names]
        self.time = self._optional("--time", layout.time, clocks)
        self.found_time: str | None = None
        self.has_buckets = self.is_ours and not layout.unit and "bucket" in source.names
        self.unit = self._optional("--unit", layout.unit, ["bucket"] * self.has_buckets)
        if self.unit in (self.arm, self.reward, self.chance or "", self.time or ""):
            raise UserError(f"--unit {quoted(self.unit)} names a column that has another use")
        self.features = dict(map(self._feature, layout.context))
        """By the user's name: the column, and its kind if that was given."""

    @property
    def numeric(self) -> set[str]:
        """The columns that are known to hold numbers or times."""
        features = (column for column, kind in self.features.values() if kind == "number")
        ours = [*TALLY, "discard"] if self.is_ours else []
        return {
            *filter(None, (self.reward, self.chance, self.time)),
            *features,
            *ours,
            *self.metrics.values(),
        }

    @property
    def columns(self) -> set[str]:
        ours = ["experiment", "eligible", "id"] if self.is_ours else []
        features = (column for column, _ in self.features.values())
        return {self.arm, *self.numeric, *features, *ours, *filter(None, [self.unit])}

    def _metrics(self, layout: LogLayout) -> Iterator[tuple[str, str]]:
        for name in layout.metrics:
            own = f"metrics.{name}" if f"metrics.{name}" in self._offered else name
            try:
                yield name, self._find("a metric", (name == "reward" and layout.reward) or own)
            except UserError:
                if name == layout.metrics[0]:
                    raise
            if (squares := f"metric_squares.{name}") in self._offered:
                yield f"{name}²", squares

    def _optional(self, flag: str, name: str | None, in_ours: Sequence[str]) -> str | None:
        if name:
            return self._find(flag, name)
        return in_ours[0] if self.is_ours and in_ours else None

    def _feature(self, given: str) -> tuple[str, tuple[str, FeatureKind | None]]:
        name, _, kind = given.rpartition(":")
        name = name if kind in _KINDS else given
        column = self._find("--context", name)
        if column in (self.arm, self.reward, self.chance, self.time):
            raise UserError(f"--context {quoted(name)} names a column that has another use")
        return name, (column, _KINDS.get(kind))

    def _find(self, flag: str, name: str | None) -> str:
        offered = [each for each in self._offered if each]
        spellings = {f"{prefix}{name}".casefold() for prefix in ("", "context.") if name}
        found = [each for each in offered if each == name] or [
            each for each in offered if each.casefold() in spellings
        ]
        if len(found) > 1:
            raise UserError(f"{len(found)} columns are named {quoted(name)}")
        if found:
            return found[0]
        # Our messages leave out what does not apply, so the first lines may all lack these.
        if self.is_ours and (name == "probability" or (name == "reward" and "sum" in offered)):
            return name
        fault = f"there is no column {quoted(name)} for {flag}" if name else f"give {flag} COLUMN"
        listed = [*map(quoted, offered[:_MOST_LISTED]), *["..."] * (len(offered) > _MOST_LISTED)]
        raise UserError(f"{fault}; the columns are {', '.join(listed)}")
