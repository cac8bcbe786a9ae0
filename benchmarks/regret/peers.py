"""river's bandits behind the Policy interface, so that one loop plays them and ours."""

from abc import abstractmethod
from collections.abc import Set

from river import bandit, proba, stats

from stream_agent.policies.base import ArmsReport, Choice, NoOptions, Policy
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arms


class RiverPolicy(Policy[Arms, NoOptions]):
    """Chooses and learns. It has no report and no snapshot, as no benchmark needs them."""

    space_type = Arms

    def __init__(self, space: Arms, options: NoOptions, seed: int, state: bytes | None) -> None:
        self.names = list(space.names)
        self.bandit = self.build(seed)
        self._choices = {name: Choice(name, "exploit") for name in space.names}
        self._rng = Rng(seed)

    @abstractmethod
    def build(self, seed: int) -> bandit.base.Policy: ...

    def choose(self, eligible: Set[str] | None = None) -> Choice:
        return self._choices[self.bandit.pull(self.names if eligible is None else sorted(eligible))]

    def learn(self, choice: Choice, reward: float) -> None:
        self.bandit.update(choice.arm, reward)

    def abandon(self, choice: Choice) -> None:
        """river keeps no record of open choices."""

    def best(self) -> str:
        return next(iter(self.bandit.ranking), self.names[0])

    def report(self) -> ArmsReport:
        raise NotImplementedError

    def snapshot(self) -> bytes:
        raise NotImplementedError


class BetaPolicy(RiverPolicy):
    """river's Beta counts any reward above 0 as a success, so a fraction becomes a coin toss."""

    def learn(self, choice: Choice, reward: float) -> None:
        success = self._rng.uniform() < reward if 0 < reward < 1 else reward > 0
        self.bandit.update(choice.arm, success)


class Thompson(BetaPolicy):
    def build(self, seed: int) -> bandit.base.Policy:
        return bandit.ThompsonSampling(proba.Beta(), seed=seed)


class BayesUcb(BetaPolicy):
    def build(self, seed: int) -> bandit.base.Policy:
        return bandit.BayesUCB(seed=seed)


class Ucb1(RiverPolicy):
    def build(self, seed: int) -> bandit.base.Policy:
        return bandit.UCB(delta=1, seed=seed)


class EpsilonGreedy(RiverPolicy):
    def build(self, seed: int) -> bandit.base.Policy:
        return bandit.EpsilonGreedy(epsilon=0.1, seed=seed)


class FadingEpsilonGreedy(RiverPolicy):
    """ε-greedy on an exponentially weighted mean, river's answer to arms that change."""

    def build(self, seed: int) -> bandit.base.Policy:
        return bandit.EpsilonGreedy(epsilon=0.1, reward_obj=stats.EWMean(0.1), seed=seed)


class Exp3(RiverPolicy):
    """river's weights overflow after some 10^4 · K steps, so this suits short runs only."""

    def build(self, seed: int) -> bandit.base.Policy:
        return bandit.Exp3(gamma=0.05, seed=seed)


RIVER: dict[str, type[RiverPolicy]] = {
    "river Thompson": Thompson,
    "river UCB1": Ucb1,
    "river BayesUCB": BayesUcb,
    "river ε-greedy": EpsilonGreedy,
    "river ε-greedy, EW mean": FadingEpsilonGreedy,
    "river Exp3": Exp3,
}
