"""A family of worlds gives jobs, and makes Markdown of their results. Most are a `Table`."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy as np

from benchmarks.gauntlet.players import Embedded, Maker, Player, Setup
from benchmarks.gauntlet.rivals import RIVALS
from benchmarks.regret.harness import average, table

AGENT = "The agent"


@dataclass(frozen=True)
class Options:
    names: Sequence[str] = ()
    """Of worlds or families. None means all."""
    seeds: int = 20
    first_seed: int = 2000
    every_seed: bool = False
    random: int = 300
    data: Path | None = None
    longest: float = math.inf
    """The most steps in one phase of a world."""


class Job(NamedTuple):
    call: Callable[[], Any]
    """It goes to another process."""
    is_long: bool = False


class Family(Protocol):
    name: str

    def names(self) -> list[str]:
        """Of the worlds that can be asked for."""

    def jobs(self, options: Options) -> dict[Hashable, Job]: ...

    def report(self, options: Options, results: Mapping[Hashable, Any]) -> str:
        """It is empty if nothing of the family was asked for. A job that failed has no result."""


class Run:
    """What a world is given, to play one player on one seed."""

    def __init__(self, maker: Maker, seed: int, options: Options) -> None:
        self.maker, self.seed, self.options = maker, seed, options
        self.rng = np.random.default_rng(seed)
        """For the world's own luck, which is the same for every player."""
        self.players: list[Player] = []

    def player(self, arms: int, **known: Any) -> Player:
        self.players.append(self.maker(Setup(arms, self.seed, **known)))
        return self.players[-1]

    def steps(self, wanted: int) -> int:
        return int(min(wanted, self.options.longest))

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        for player in self.players:
            player.finish()


@dataclass(frozen=True)
class Measure:
    """A row. `over` makes one figure of the seeds' values of `key`, and `form` formats it."""

    key: str
    text: str
    form: str = ".3f"
    least: float | None = None
    most: float | None = None
    over: Callable[[list[float]], float] = fmean

    def show(self, values: list[float], *, error: bool = False) -> str:
        if not values:
            return ""
        if math.isinf(figure := self.over(values)):
            return "never"
        has_error = error and self.over is fmean and len(values) > 1
        return format(average(values) if has_error else figure, f"z{self.form}")

    def target(self) -> str:
        if self.least is not None:
            return f"≥ {self.least:{self.form}}"
        return "" if self.most is None else f"≤ {self.most:{self.form}}"

    def verdict(self, values: list[float]) -> str:
        if not self.target():
            return ""
        figure = self.over(values)
        return verdict(figure <= self.most if self.least is None else figure >= self.least)


@dataclass(frozen=True)
class World:
    name: str
    play: Callable[[Run], dict[str, float]]
    measures: Sequence[Measure]
    plain: Mapping[str, Maker] = field(default_factory=dict)
    """Its own plain rivals."""
    rivals: Mapping[str, Maker] = field(default_factory=lambda: RIVALS)
    seed_share: float = 1
    """A costly world plays this share of the seeds, and at least one."""
    files: Sequence[str] = ()
    package: str | None = None

    def seeds(self, options: Options) -> range:
        count = math.ceil(options.seeds * (1 if options.every_seed else self.seed_share))
        return range(options.first_seed, options.first_seed + count)

    def players(self) -> dict[str, Maker]:
        return {AGENT: Embedded, **self.rivals, **self.plain}

    def lack(self, options: Options) -> str | None:
        """What it needs and does not have."""
        if self.files and options.data is None:
            return "`--data`"
        if absent := [file for file in self.files if not (options.data / file).is_file()]:
            return f"{', '.join(absent)} in the folder of `--data`"
        return (
            f"the package {self.package}" if self.package and not find_spec(self.package) else None
        )


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    worlds: Sequence[World]

    def names(self) -> list[str]:
        return [world.name for world in self.worlds]

    def jobs(self, options: Options) -> dict[Hashable, Job]:
        return {
            (world.name, name, seed): Job(
                partial(_play, world.play, maker, seed, options), world.seed_share <= 0.1
            )
            for world in self._chosen(options)
            if not world.lack(options)
            for name, maker in world.players().items()
            for seed in world.seeds(options)
        }

    def report(self, options: Options, results: Mapping[Hashable, Any]) -> str:
        if not (chosen := self._chosen(options)):
            return ""
        played = [world for world in chosen if not world.lack(options)]
        header = ["World", "Figure", "Seeds", AGENT, "Target", "Result", *RIVALS, "Its plain rival"]
        rows = [row for world in played for row in _rows(world, options, results)]
        parts = [f"### {self.title}", *([_without_blanks(header, rows)] if rows else [])]
        if fewer := [each.name for each in played if len(each.seeds(options)) < options.seeds]:
            parts.append(f"To save time, these play fewer seeds: {', '.join(fewer)}.")
        for lack in dict.fromkeys(filter(None, (world.lack(options) for world in chosen))):
            left_out = ", ".join(world.name for world in chosen if world.lack(options) == lack)
            parts.append(f"Left out for want of {lack}: {left_out}.")
        return "\n\n".join(parts)

    def _chosen(self, options: Options) -> list[World]:
        return [world for world in self.worlds if is_chosen(options, self.name, world.name)]


def is_chosen(options: Options, *names: str) -> bool:
    return not options.names or any(name in options.names for name in names)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _without_blanks(header: list[str], rows: list[list[str]]) -> str:
    """A table of the columns that hold anything."""
    is_used = [any(column) for column in zip(*rows, strict=True)]
    return table([*compress(header, is_used)], [[*compress(row, is_used)] for row in rows])


def _play(
    play: Callable[[Run], dict[str, float]], maker: Maker, seed: int, options: Options
) -> dict[str, float]:
    with Run(maker, seed, options) as run:
        return {key: float(value) for key, value in play(run).items()}


def _rows(world: World, options: Options, results: Mapping[Hashable, Any]) -> Iterator[list[str]]:
    seeds = world.seeds(options)
    runs = {name: [results.get((world.name, name, s)) for s in seeds] for name in world.players()}
    if any(None in each for each in runs.values()):
        yield [world.name, "", str(len(seeds)), "", "", "**failed to run**", "", "", "", ""]
        return
    for place, measure in enumerate(world.measures):
        values = {
            name: [run[measure.key] for run in each if measure.key in run]
            for name, each in runs.items()
        }
        yield [
            "" if place else world.name,
            measure.text,
            "" if place else str(len(seeds)),
            measure.show(values[AGENT], error=True),
            measure.target(),
            measure.verdict(values[AGENT]),
            *(measure.show(values.get(name, [])) for name in RIVALS),
            "; ".join(f"{measure.show(values[name])}, {name}" for name in world.plain),
        ]
