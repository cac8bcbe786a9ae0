"""A search whose metrics have windows: a step stays open until its trials have closed.

Until then, a policy that takes previews is told what the step is likely to be worth.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set

from msgspec import msgpack
from msgspec.structs import replace

from stream_agent.engine.events import Cause, Effects, Outcome, Rejected, Request, Reward
from stream_agent.engine.host.lessons import Imposed, Previewed
from stream_agent.engine.join.trials import TrialUpdates
from stream_agent.engine.one_arm.delays import AGES, projections
from stream_agent.engine.one_arm.numeric import is_probed
from stream_agent.engine.one_arm.objective import ObjectiveExperiment
from stream_agent.engine.steps import Step, Young
from stream_agent.policies.base import Preview, TakesPreviews
from stream_agent.policies.spaces import Arm


class WindowedSearch(ObjectiveExperiment):
    def settles_at(self) -> int | None:
        due, join, step = super().settles_at(), self.join, self.steps.oldest()
        if due is None or join is None or step is None:
            return due
        is_open = join.trials and join.oldest.step <= step.decision.step
        return None if is_open or (join.unapplied and join.progress.horizon < due) else due

    def _exposure(self, event: Reward, now: int) -> tuple[int, float, bytes]:
        step = self._step_played(event)
        if (arm := event.arm) is None:
            if step is None or step.decision.probe or not self._names_a_step(event):
                raise Rejected(Cause.INVALID, "`arm` is missing, which says what the key was shown")
            arm = step.decision.arm
        assert isinstance(arm, dict)
        setting, number = {name: arm[name] for name in sorted(arm)}, step and step.decision.step
        return number or self.state.step, 0.0, msgpack.encode([setting, number])

    def _take_updates(self, updates: TrialUpdates, now: int, out: Effects) -> None:
        name, goal = self.state.name, self.spec.goal
        assert goal is not None
        for note, count in Counter(note for _, _, note in updates.opened).items():
            arm, number = msgpack.decode(note)
            if step := self.steps.by_number.get(number):
                self._young(step, arm).count += count
                opened = Reward(name, 0.0, now, number, arm, count=count, has_value=False)
                self.reward(opened, now, out)
            else:
                self.state.counts.rewards += count
                out.counts[Outcome.ACCEPTED] += count
        for _, note, amounts in updates.added:
            arm, number = msgpack.decode(note)
            if step := self.steps.by_number.get(number):
                by_age, age = self._young(step, arm).amounts, min(self._age(step, now), AGES - 1)
                worth = sum(goal.terms.get(name, 0) * each for name, each in amounts.items())
                by_age[age] = by_age.get(age, 0.0) + worth
        strays = defaultdict(list)
        for _, _, note, totals in updates.closed:
            (arm, number), sums = (
                msgpack.decode(note),
                dict(zip(updates.metrics, totals, strict=True)),
            )
            if step := self.steps.by_number.get(number):
                self._add_terms(step, arm, sums, 1)
                self.steps.touch(step)
            elif (value := goal.value(dict.fromkeys(goal.terms) | sums)) is not None:
                strays[note].append(value)
        # Such as the settings that users have kept.
        for note, values in strays.items():
            mean = self.spec.units.to_unit(sum(values) / len(values))
            self.learner.teach(Imposed(msgpack.decode(note)[0], mean, len(values)))

    def _young(self, step: Step, arm: Arm) -> Young:
        step.young = step.young or (Young(), Young())
        self.steps.touch(step)
        return step.young[is_probed(step, arm)]

    def _age(self, step: Step, now: int) -> int:
        assert self.join is not None
        return max(0, now - step.decision.time) * AGES // self.join.longest

    def _decide(self, now: int, eligible: Set[str] | None, request: Request | None) -> Step:
        wanted = self.join is not None and self.learner.ask(_wants_previews)
        if wanted and (previews := dict(self._previews(now))):
            self.learner.teach(Previewed(previews))
        return super()._decide(now, eligible, request)

    def _previews(self, now: int) -> Iterator[tuple[int, Preview]]:
        steps = [step for step in self.steps if step.young]
        sides = [(side, self._age(step, now)) for step in steps for side in step.young or ()]
        projected = projections(sides)
        for step, *both in zip(steps, projected[::2], projected[1::2], strict=True):
            usual, probe = (self._likely(step, side, each) for side, each in enumerate(both))
            if step.choice is None or usual is None:
                continue
            if step.decision.probe is None:
                yield step.decision.step, usual
            elif probe is not None:
                count = 1 / (1 / probe.count + 1 / usual.count)
                yield step.decision.step, replace(probe, count=count, beside=usual.mean)

    def _likely(
        self, step: Step, side: int, projected: tuple[float, float] | None
    ) -> Preview | None:
        """Side 0 is the step's arm, and 1 its probe. Terms without a window count as they are."""
        if projected is None or step.young is None or step.choice is None:
            return None
        (mean, share), count = projected, step.young[side].count
        prompt = step.terms[side] if step.terms else {}
        known, rest = self._worth(prompt | dict.fromkeys(self.spec.windows, (count, 0.0)), count)
        if not known:
            return None
        return Preview(step.choice.ticket, self.spec.units.to_unit(rest + mean), count, share)


def _wants_previews(policy: object) -> bool:
    return isinstance(policy, TakesPreviews) and policy.wants_previews
