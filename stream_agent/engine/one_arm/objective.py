"""A search whose objective is a sum of metrics, which may come apart and for only some trials.

A step sums each metric by itself, and is worth the objective of their means.
"""

from msgspec.structs import replace

from stream_agent.engine.events import Effects, Reward
from stream_agent.engine.metrics.values import checked_values
from stream_agent.engine.one_arm.numeric import NumericExperiment, is_probed
from stream_agent.engine.steps import Step, Terms
from stream_agent.policies.spaces import Arm


class ObjectiveExperiment(NumericExperiment):
    def _check(self, reward: Reward) -> tuple[int, float]:
        if not reward.discard:
            self._values(reward)
        return _trials(reward), reward.value

    def _add(self, step: Step, reward: Reward, count: int, value: float) -> None:
        self._add_terms(step, reward.arm, self._values(reward), count or 1)
        super()._add(step, reward, count, 0.0)

    def _add_terms(self, step: Step, arm: Arm | None, values: dict[str, float], count: int) -> None:
        counts = self.state.counts
        step.terms = step.terms or ({}, {})
        for terms in step.terms[is_probed(step, arm)], counts.terms:
            for name, amount in values.items():
                known, total = terms.get(name, (0, 0.0))
                terms[name] = known + count, total + amount
        counts.total = counts.rewards * self._worth(counts.terms, counts.rewards)[1]

    def _complete(self, step: Step, now: int, out: Effects) -> None:
        """A request's step would settle at once, so it waits for the metrics that it lacks."""
        if step.decision.request_id is None or (step.terms and self._worth(step.terms[0], 1)[0]):
            super()._complete(step, now, out)
        else:
            self.steps.touch(step)

    def _teach(self, step: Step, missing: float | None) -> None:
        usual, probed = step.terms or ({}, {})
        count, mean = self._worth(usual, step.count - step.probed[0])
        probes, probe_mean = self._worth(probed, step.probed[0])
        side = probes, probes * probe_mean
        known = replace(step, count=count + probes, total=count * mean + side[1], probed=side)
        super()._teach(known, missing)

    def _values(self, reward: Reward) -> dict[str, float]:
        plain = reward.value if reward.has_value else None
        return checked_values(self.spec, plain, reward.metrics, _trials(reward))

    def _worth(self, terms: Terms, trials: int) -> tuple[int, float]:
        """For how many trials the objective is known, and its mean."""
        goal = self.spec.goal
        assert goal is not None
        if not trials or terms.keys() != goal.terms.keys():
            return 0, 0.0
        # An amendment gives a trial the value that it lacked. Once none lacks one, it adds.
        known = {name: min(trials, count) for name, (count, _) in terms.items()}
        means = {name: total / known[name] for name, (_, total) in terms.items()}
        return min(known.values()), goal.value(means) or 0.0


def _trials(reward: Reward) -> int:
    return 1 if reward.count is None else reward.count
