"""Tells a step that earned no reward from a pipeline that delivers none.

An empty step takes `reward.missing` once a step that began no earlier has had a reward. If more
steps in a row stay empty than chance explains, the next few try the other arms. A reward for one
of those shows that the pipeline works. Without one, the silence counts against no arm.
"""

from collections import Counter
from collections.abc import Sequence, Set
from math import lgamma, log

from msgspec import Struct

from stream_agent.engine.events import StepDecision
from stream_agent.engine.steps import OpenSteps, Step

_UNLIKELY = log(1e-4)
_REMEMBERED_STEPS = 200


class Silence(Struct, array_like=True, omit_defaults=True, gc=False):
    heard_from: int = 0
    """When the newest step with a reward began."""
    heard_step: int = 0
    heard: float = 0.0
    """How many recent steps had a reward, and how many rightly had none."""
    missed: float = 0.0
    suspect: str | None = None
    probes_end: int = 0
    """The last step that tests the pipeline by playing another arm than the suspect."""

    def break_before(self, step: Step, steps: OpenSteps, grace: int) -> list[Step] | None:
        """If this step's reward ends a break in the pipeline, the open steps that fell in it."""
        decision = step.decision
        if decision.time <= self.heard_from + grace or decision.step <= self.probes_end:
            return None
        is_untested = self.heard and not self.probes_end
        if is_untested and self._is_chance(decision.step - self.heard_step - 1):
            return None
        gap = [
            s
            for s in steps
            if self.heard_from < s.decision.time < decision.time and not s.is_blameless
        ]
        return None if is_untested and self._is_chance(len(gap) + len(steps.unheard)) else gap

    def hear(self, decision: StepDecision) -> None:
        """Note a step's first reward."""
        self.heard_from = max(self.heard_from, decision.time)
        if decision.step > self.heard_step:
            self.heard_step, self.suspect, self.probes_end = decision.step, None, 0
        self.heard += 1
        if self.heard > _REMEMBERED_STEPS:
            self.heard, self.missed = self.heard / 2, self.missed / 2

    def has_witness(self, step: Step) -> bool:
        """Whether the pipeline has shown that it would have delivered this step's reward."""
        return bool(self.heard) and step.decision.time <= self.heard_from

    def is_broken(self, step: Step) -> bool:
        """Whether no reward has ever come, or this empty step is past probes that had none."""
        return not self.heard or 0 < self.probes_end < step.decision.step

    def consider_probes(self, unheard: Sequence[Step], newest: int, arms: int) -> None:
        """Start to test the pipeline if these empty steps in a row are too many for chance."""
        if self.probes_end or self._is_chance(len(unheard)):
            return
        played = Counter(s.decision.arm for s in unheard if isinstance(s.decision.arm, str))
        self.suspect = max(played, key=played.__getitem__, default=None)
        self.probes_end = newest + max(len(unheard), arms)

    def probe(self, step: int, playable: Set[str]) -> Set[str] | None:
        """The arm with which this step is to test the pipeline, if it is to."""
        if step > self.probes_end or not (others := sorted(playable - {self.suspect})):
            return None
        return {others[step % len(others)]}

    def rewind(self, now: int) -> None:
        self.heard_from = min(now, self.heard_from)

    def _is_chance(self, run: int) -> bool:
        """By the beta-geometric law, under which few steps so far rule little out."""
        missed, total = self.missed + 1, self.missed + self.heard + 2
        chance = lgamma(missed + run) - lgamma(missed) + lgamma(total) - lgamma(total + run)
        return chance > _UNLIKELY
