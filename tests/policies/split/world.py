"""A small seeded world of tallies for `split`."""

from statistics import fmean

import numpy as np

from stream_agent.policies import Arms, NoOptions, Trials
from stream_agent.policies.split import TrafficSplit


class World:
    def __init__(self, names="abc", seed=0):
        self.policy = TrafficSplit(Arms(tuple(names)), NoOptions(), 0, None)
        self.rng = np.random.default_rng(seed)

    def draw(self, chances, count, eligible=None):
        """A chance may be a function of the arm's weight."""
        weights = self.policy.split(eligible and set(eligible)).weights
        arms, trials = sorted(weights), []
        counts = self.rng.multinomial(count, [weights[arm] for arm in arms]).tolist()
        for arm, each in zip(arms, counts, strict=True):
            chance = chances[arm](weights[arm]) if callable(chances[arm]) else chances[arm]
            if each:
                total = float(self.rng.binomial(each, chance))
                trials.append(Trials(arm, each, total, total, weights[arm], 0, eligible))
        return trials

    def play(self, steps, count=200, **chances):
        """Gives each arm's mean weight."""
        weights = []
        for _ in range(steps):
            self.policy.observe(self.draw(chances, count))
            self.policy.advance(1.0)
            weights.append(self.policy.split().weights)
        return {arm: fmean(each[arm] for each in weights) for arm in chances}

    def restore(self, names):
        self.policy = TrafficSplit(Arms(tuple(names)), NoOptions(), 0, self.policy.snapshot())

    def arm(self, name):
        return self.policy.report().arms[name]
