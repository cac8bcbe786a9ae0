"""Whether the agent is ever sure of something false, and whether it still says enough."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchmarks.gauntlet import claims_live as live
from benchmarks.gauntlet import claims_logs as logs
from benchmarks.gauntlet.family import AGENT, Job, Measure, Options, Run, is_chosen
from benchmarks.gauntlet.players import Embedded
from benchmarks.gauntlet.series import SERIES
from benchmarks.regret.harness import table


@dataclass(frozen=True)
class Case:
    """A measure's peer is the figure whose key ends in " peer". A run may leave a figure out."""

    name: str
    play: Callable[[Run], Mapping[str, float]]
    runs_a_seed: float
    measures: Sequence[Measure]
    peer: str = ""
    files: Sequence[str] = ()
    package: str | None = None

    def seeds(self, options: Options) -> range:
        count = math.ceil(options.seeds * self.runs_a_seed)
        return range(options.first_seed, options.first_seed + count)

    def lack(self, options: Options) -> str | None:
        if not all(options.data and (options.data / file).is_file() for file in self.files):
            return "`--data`"
        return self.package if self.package and not find_spec(self.package) else None


def _rare(key: str, text: str, most: float = 0.05) -> Measure:
    return Measure(key, text, ".1%", most=most)


def _usual(key: str, text: str, least: float = 1) -> Measure:
    return Measure(key, text, ".1%", least=least)


_FALSE_WINNER = _rare("winner", "Runs that ever name a winner")
_ONCE = 1e-9
CASES = [
    Case(
        "streaks-of-minutes",
        partial(live.streaks, 1, 100, 1000),
        0.5,
        [_FALSE_WINNER, _usual("covered", "Means' intervals that hold at every look", 0.93)],
        "a z-test at the end",
    ),
    *(
        Case(f"streaks-of-{name}", partial(live.streaks, 6 * 3600, hold, 112), 5, [_FALSE_WINNER])
        for name, hold in {"hours": 1, "a-day": 4}.items()
    ),
    Case(
        "wide-range",
        live.wide_range,
        0.1,
        [
            Measure("margin", "The mean's margin, the widest", ".2f", most=0.8, over=max),
            Measure("change", "How much the range changes it", ".1%", most=0.01, over=max),
            _usual("covered", "Intervals that hold, under its own weights", 0.93),
        ],
    ),
    Case("negative-range", live.negative_range, 0.25, [_usual("down", "The dead arm is `down`")]),
    Case(
        "tiny-probability",
        live.tiny_probability,
        0.1,
        [Measure("moved", "The most that a mean or the gain moves", ".4f", most=0.005, over=max)],
    ),
    Case("huge-amendment", live.huge_amendment, _ONCE, [_usual("rejected", "It is rejected")]),
    Case(
        "lost-results",
        live.lost_results,
        0.25,
        [
            _usual("alarm", "`lost_results` stands, and no claim"),
            Measure("share", "The silent arm's share, the most", ".1%", most=0.5, over=max),
        ],
    ),
    Case("lost-in-a-log", logs.lost_results, 0.5, [_usual("alarm", "The same of `evaluate`")]),
    Case(
        "returning-users",
        live.returning_users,
        1,
        [_rare("false", "Runs that ever show a false gain or `ahead`", 0.1)],
    ),
    Case(
        "returning-in-a-log",
        logs.returning_users,
        5,
        [_rare("winner", "Logs with a winner", 0.1)],
        "a z-test",
    ),
    Case("sorted-log", logs.sorted_log, 0.25, [_usual("same", "The same answer in three orders")]),
    Case(
        "daily-tallies",
        logs.daily_tallies,
        1,
        [
            _usual("winner", "Logs with the right winner"),
            Measure("width", "Its interval over the plain one, the most", ".2f", over=max),
        ],
    ),
    Case("llmperf", logs.llmperf, _ONCE, [_usual("groq", "groq wins")], files=["llmperf_70b.csv"]),
    Case(
        "power",
        live.power,
        5,
        [
            _usual("winner", "Runs with the right winner, read at every step", 0.8),
            _usual("log", "The same of `evaluate`, at the end", 0.8),
        ],
        "a z-test at the end",
    ),
    Case("mismatch", logs.mismatch, _ONCE, [_usual("noted", "44,700 against 45,489 is noted")]),
    *(
        Case(
            f"random-{kind}",
            partial(live.random_world, kind),
            runs,
            [
                _rare("ahead", "Runs that ever have a false `ahead`"),
                _rare("winner", "Runs that ever have a false `winner`"),
                _usual("means", "Means' intervals that hold at every step", 0.93),
                _usual("gain", "Gains' intervals that hold at every step", 0.93),
                Measure("named", "Runs that end with an arm `ahead`", ".1%"),
            ],
        )
        for kind, runs in {"plain": 2, "delay": 1, "load": 1}.items()
    ),
    Case(
        "widths",
        logs.widths,
        0.1,
        [
            Measure("once", "One look over scipy's, the most", ".2f", most=1.1, over=max),
            Measure("least", "The same, the least", ".2f", least=0.9, over=min),
            Measure("always", "All looks over scipy's one, the most", ".2f", most=1.7, over=max),
            Measure("later", "The same, from 10,000 trials an arm", ".2f", most=1.7, over=max),
        ],
        package="scipy",
    ),
    Case(
        "gain-width",
        live.gain_width,
        _ONCE,
        [
            *(Measure(name, f"{name}: the gain's width", ".4f") for name in SERIES),
            _usual("covered", "Intervals that hold at the end", 0.93),
        ],
        "plain weighting, for one look",
        files=[f"{name}.csv" for name in SERIES if name != "flights_airport"],
    ),
]


class ClaimCases:
    name = "claims"

    def names(self) -> list[str]:
        return [case.name for case in CASES]

    def jobs(self, options: Options) -> dict[Hashable, Job]:
        return {
            (case.name, seed): Job(partial(_play, case.play, seed, options), case.runs_a_seed < 0.2)
            for case in CASES
            if is_chosen(options, self.name, case.name) and not case.lack(options)
            for seed in case.seeds(options)
        }

    def report(self, options: Options, results: Mapping[Hashable, Any]) -> str:
        rows, notes = [], []
        for case in (each for each in CASES if is_chosen(options, self.name, each.name)):
            runs = [results.get((case.name, seed)) for seed in case.seeds(options)]
            if lack := case.lack(options):
                notes.append(f"Left out for want of {lack}: {case.name}.")
            elif None in runs:
                rows.append([case.name, "", str(len(runs)), "", "", "**failed to run**", ""])
            else:
                rows += _rows(case, runs)
        header = ["World", "Figure", "Runs", AGENT, "Target", "Result", "Beside it"]
        parts = ([table(header, rows)] if rows else []) + notes
        return "\n\n".join(["### Claims", *parts]) if parts else ""


def _play(play: Callable[[Run], Mapping[str, float]], seed: int, options: Options) -> dict:
    with Run(Embedded, seed, options) as run:
        return {key: float(value) for key, value in play(run).items()}


def _rows(case: Case, runs: list[Any]) -> list[list[str]]:
    rows = []
    for measure in case.measures:
        keys = measure.key, f"{measure.key} peer"
        ours, theirs = ([run[key] for run in runs if key in run] for key in keys)
        rows.append(
            [
                "" if rows else case.name,
                measure.text,
                "" if rows else str(len(runs)),
                measure.show(ours),
                measure.target(),
                measure.verdict(ours) if ours else "",
                f"{measure.show(theirs)}, {case.peer or 'a z-test at the end'}" if theirs else "",
            ]
        )
    return rows


FAMILY = ClaimCases()
