"""A search whose metrics have windows: a step stays open until its trials have closed."""

from collections import Counter, defaultdict

from msgspec import msgpack

from stream_agent.engine.events import Cause, Effects, Outcome, Rejected, Reward
from stream_agent.engine.host.lessons import Imposed
from stream_agent.engine.join.trials import TrialUpdates
from stream_agent.engine.one_arm.objective import ObjectiveExperiment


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
            if number in self.steps.by_number:
                opened = Reward(name, 0.0, now, number, arm, count=count, has_value=False)
                self.reward(opened, now, out)
            else:
                self.state.counts.rewards += count
                out.counts[Outcome.ACCEPTED] += count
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
