"""How often the agent loses in worlds that nobody designed.

Leads are shares of the possible gain: the oracle's reward less the even split's. One run can be
bad by luck, so a world that looks bad is played again, and is then judged by the new runs alone.
"""

from collections.abc import Hashable, Mapping
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.gauntlet.family import AGENT, Job, Options, Run, is_chosen, verdict
from benchmarks.gauntlet.generator import generate
from benchmarks.gauntlet.players import Embedded, Maker
from benchmarks.gauntlet.rivals import RIVALS
from benchmarks.regret.harness import average, table

EVEN = "Even split"
TRAILS, SUSPECT, BELOW = 0.1, 0.05, 0.02
REPLAYS, PROOF_REPLAYS, ERRORS = 3, 12, 3


class Outcome(NamedTuple):
    traits: list[str]
    runs: int
    leads: dict[str, float]
    """Over the even split."""
    first_lag: float
    is_below_even: bool
    stake: float
    """The possible gain, as a share of the oracle's reward."""


def lag(leads: Mapping[str, float]) -> float:
    return max(leads[name] for name in RIVALS) - leads[AGENT]


def is_clearly_below(leads: list[float]) -> bool:
    lead = average(leads)
    return len(leads) >= PROOF_REPLAYS and lead.value < min(-BELOW, -ERRORS * lead.error)


def judge(seed: int, options: Options) -> Outcome:
    world = generate(seed, options.longest)
    oracle, gains = world.oracle(), []

    def play(luck: int, rivals: Mapping[str, Maker] = RIVALS) -> dict[str, float]:
        earned = {}
        for name, maker in {AGENT: Embedded, **rivals}.items():
            with Run(maker, 100 * seed + luck, options) as run:
                earned[name] = world.play(run)
        # Under quotas an even split can be all but the best, and a share of no gain is noise.
        gains.append(gain := max(oracle - earned[EVEN], 0.001 * oracle, 1e-12))
        return {name: (each - earned[EVEN]) / gain for name, each in earned.items()}

    runs = [first := play(0)]
    if lag(first) > SUSPECT or first[AGENT] < -BELOW:
        runs = [play(1 + luck) for luck in range(REPLAYS)]
        while len(runs) < PROOF_REPLAYS and fmean(run[AGENT] for run in runs) < -BELOW:
            runs.append(play(1 + len(runs), {EVEN: RIVALS[EVEN]}))
    leads = {name: fmean(run[name] for run in runs if name in run) for name in first}
    is_below = is_clearly_below([run[AGENT] for run in runs])
    return Outcome(world.traits, len(runs), leads, lag(first), is_below, fmean(gains) / oracle)


class RandomWorlds:
    name = "random"

    def names(self) -> list[str]:
        return []

    def jobs(self, options: Options) -> dict[Hashable, Job]:
        count = options.random if is_chosen(options, self.name) else 0
        seeds = range(options.first_seed, options.first_seed + count)
        return {seed: Job(partial(judge, seed, options)) for seed in seeds}

    def report(self, options: Options, results: Mapping[Hashable, Any]) -> str:
        if not (seeds := list(self.jobs(options))):
            return ""
        outcomes: dict[Hashable, Outcome] = {s: results[s] for s in seeds if s in results}
        parts = ["### Random worlds"]
        if failed := [str(seed) for seed in seeds if seed not in outcomes]:
            parts.append(f"These **failed to run**: {', '.join(failed)}.")
        if outcomes:
            worst = sorted(outcomes, key=lambda seed: -lag(outcomes[seed].leads))[:10]
            parts += [
                _shares(list(outcomes.values())),
                "These are the ten worst. The possible gain is given as a share of the oracle's "
                "reward, and the figures after it as shares of that gain.",
                _worlds({seed: outcomes[seed] for seed in worst}),
            ]
        return "\n\n".join(parts)


def _shares(outcomes: list[Outcome]) -> str:
    trailing = fmean(lag(each.leads) > TRAILS for each in outcomes)
    at_first = fmean(each.first_lag > TRAILS for each in outcomes)
    below = [each for each in outcomes if each.is_below_even]
    costly = [each.leads[AGENT] * each.stake < -0.01 for each in below]
    earned = {
        name: f"{fmean(1 - (1 - each.leads[name]) * each.stake for each in outcomes):.1%}"
        for name in (AGENT, *RIVALS)
    }
    text = "Trails the best rival by over a tenth of the possible gain"
    return table(
        [f"Of {len(outcomes)} worlds", AGENT, "Target", "Result"],
        [
            [text, f"{trailing:.1%}", "≤ 5%", verdict(trailing <= 0.05)],
            ["The same, by each world's first run alone", f"{at_first:.1%}", "", ""],
            ["Clearly below an even split", f"{len(below)}", "0", verdict(not below)],
            ["Of those, by over 1% of the oracle's reward", f"{sum(costly)}", "", ""],
            ["Mean share of the oracle's reward", earned[AGENT], "", ""],
            *([f"The same for {name}", earned[name], "", ""] for name in RIVALS),
        ],
    )


def _worlds(outcomes: Mapping[Hashable, Outcome]) -> str:
    players = [AGENT, *(name for name in RIVALS if name != EVEN)]
    rows = [
        [
            seed,
            "; ".join(each.traits),
            each.runs,
            f"{each.stake:.1%}",
            f"{lag(each.leads):.2f}",
            *(f"{each.leads[name]:.2f}" for name in players),
            "**yes**" if each.is_below_even else "no",
        ]
        for seed, each in outcomes.items()
    ]
    heads = ["Seed", "Traits", "Runs", "Possible gain", "Trails by", *players, "Clearly below even"]
    return table(heads, rows)


FAMILY = RandomWorlds()
