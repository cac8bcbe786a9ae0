"""Vowpal Wabbit's contextual bandit, played with the same delay as ours."""

import numpy as np
from vowpalwabbit import Workspace

from benchmarks.context.cases import Case

SETTINGS = {"VW ε-greedy": "--epsilon 0.05", "VW SquareCB": "--squarecb"}


def play_wabbit(setting: str, case: Case, rows_per_step: int, seed: int) -> np.ndarray:
    """The column played in each row. It learns a step's rows one by one, when the step ends."""
    wabbit = Workspace(f"--cb_explore_adf -q sa {SETTINGS[setting]} --random_seed {seed} --quiet")
    rng, kinds = np.random.default_rng(seed), dict(case.space.features)
    actions = [f"|a arm{column}" for column in range(len(case.space.names))]
    # It needs its numbers scaled, so it is told the greatest of each in advance.
    scales = {
        name: max(abs(context[name]) for context in case.contexts) or 1
        for name, kind in kinds.items()
        if kind == "number"
    }
    picks = np.empty(len(case.contexts), int)
    for start in range(0, len(picks), rows_per_step):
        lessons = []
        for row, context in enumerate(case.contexts[start : start + rows_per_step], start):
            shared = "shared |s " + " ".join(
                f"{name}:{value / scales[name]}" if name in scales else f"{name}={value}"
                for name, value in context.items()
            )
            chances = np.array(wabbit.predict([shared, *actions]))
            picks[row] = pick = chances.cumsum().searchsorted(
                rng.random() * chances.sum() * 0.999999
            )
            lines = actions.copy()
            lines[pick] = f"0:{-case.rewards[row, pick]}:{chances[pick]} {lines[pick]}"
            lessons.append([shared, *lines])
        for lesson in lessons:
            wabbit.learn(lesson)
    wabbit.finish()
    return picks
