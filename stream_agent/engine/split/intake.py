"""How rewards become the trials of a split experiment. One of any arm counts, however late."""

from collections.abc import Sequence, Set
from typing import TypeAlias

from msgspec.structs import replace

from stream_agent.engine.events import Cause, Effects, Outcome, Rejected, Reward, StepDecision
from stream_agent.engine.metrics.goal import OBJECTIVE, REWARD
from stream_agent.engine.metrics.values import checked_values, moments_of
from stream_agent.engine.orders.controls import check_arm
from stream_agent.engine.split import allocation
from stream_agent.engine.split.features import checked_context
from stream_agent.engine.split.history import log_holding
from stream_agent.engine.split.tallies import tally_sums
from stream_agent.engine.split.turnover import Turnover
from stream_agent.engine.steps import Step
from stream_agent.policies.spaces import Context
from stream_agent.policies.weights import Moments, Trials

_ACCEPTED = Outcome.ACCEPTED
_FIRST_TRIALS, _FEW_TRIALS = 1000, 100

Likeness: TypeAlias = tuple[int, str, float | None, Sequence[str] | None, int | None]
"""How a trial was drawn: its step, arm, probability, eligible arms and bucket."""
Drawn: TypeAlias = tuple[
    float | None, float, tuple[str, ...] | None, Context | None, int, int | None
]
"""The fields of Trials from `probability` on."""


class SplitIntake(Turnover):
    def reward(self, reward: Reward, now: int, out: Effects) -> None:
        spec, state = self.spec, self.state
        leaving = None
        if spec.new_arms and isinstance(reward.arm, str) and reward.arm not in spec.arm_names:
            leaving = self._making_room([reward.arm], reward.eligible or ())
        elif reward.arm is not None:
            check_arm(spec, reward.arm)
        step = self._step_of(reward)
        decision = step.decision if step else self._settled_answer(reward)
        # A consumer that knows only `arm` has played that one.
        arm = reward.arm or (decision.arm if decision else None)
        if reward.arm is None and arm not in spec.arm_names:
            arm = None  # It has left since.
        goal, measures = spec.goal, None
        if (goal is None and reward.has_value) or reward.discard:
            count, total, unit, squares = self._sums(reward)
            is_clipped = total != reward.value
        else:
            count, total, is_clipped, measures = self._measures(reward, arm)
            unit = squares = 0.0
        trials = None
        if isinstance(arm, str):
            number = decision.step if decision else reward.step or self._step_before(reward.time)
            likeness = number, arm, reward.probability, reward.eligible, reward.bucket
            context = checked_context(spec.context, reward.context)
            drawn = self._drawn(likeness, context, step, decision)
            trials = Trials(arm, count, unit, squares, *drawn, measures, False, reward.kept)

        if not self._is_new(reward, now, out):
            return
        if reward.discard:
            self._discard(step, out)
            return
        logs, counts = self.split.logs, state.counts
        if logs and (log := log_holding(logs, reward.time, count)) and log.period:
            log.period = replace(log.period, trials=log.period.trials - count)
            self._has_new_logs = True
            self.count_duplicate(reward, out)
            return
        if goal and measures is not None:
            is_over_quota = self._spend(goal, arm, count, measures, min(now, reward.time))
            if trials and is_over_quota:
                trials = replace(trials, is_over_quota=True)
        if trials is None:
            counts.late += count
            out.counts[Outcome.LATE] += count
            return
        if spec.new_arms:
            if leaving is not None:
                self._change_arms([trials.arm], leaving, now)
            self._note_draw(trials.arm, reward.probability, reward.eligible, now)
        if is_clipped:
            counts.clipped += count
            out.counts[Outcome.CLIPPED] += count
        counts.note_time(reward.time)
        counts.rewards += count
        counts.total += total
        out.counts[_ACCEPTED] += count
        self._arm_counts(trials.arm).add(total, count)
        if goal:
            self._meter(goal, trials)
        elif reward.count is None:
            self._see(trials.arm, unit, unit)
        else:
            self._see_tally(trials)
        self._gather(trials)
        # The step in force counts every trial that arrives, or a delay could keep it from ending.
        if counted := self.current or step:
            if spec.reward.missing is not None and counted is step and not step.count:
                self._hear(step, out)
            counted.count += count
            counted.total += total
            self.steps.touch(counted)
            if counted.count >= spec.step.quota:
                self._complete(counted, now, out)

    def _note_draw(
        self, arm: str, probability: float | None, eligible: Sequence[str] | None, now: int
    ) -> None:
        """An arm that was drawn with no word of `eligible` was drawn among them all."""
        is_open = probability is not None and not self.spec.step.on_request
        self._note_offer(eligible or (None if is_open else [arm]), now)

    def _step_of(self, reward: Reward) -> Step | None:
        """An arm that was played with no request belongs to nobody else's request."""
        if self.spec.step.on_request and reward.arm is not None and not self._names_a_step(reward):
            return None
        return super()._step_of(reward)

    def _settled_answer(self, reward: Reward) -> StepDecision | None:
        if reward.request_id is None or not self.spec.step.on_request:
            return None
        return self.steps.answer_to(reward.request_id)

    def _sums(self, reward: Reward) -> tuple[int, float, float, float]:
        """The count, the total in the user's units, and the total and squares in the policy's."""
        bounds, value, count = self.spec.reward, reward.value, reward.count
        if reward.discard:
            return 0, 0.0, 0.0, 0.0
        if count is not None:
            busiest = max(self.split.busiest, self.current.count if self.current else 0)
            # It may overtake the trials that it adds to, so only far too much is impossible.
            amendable = max(2 * busiest, _FIRST_TRIALS - self.state.counts.rewards, _FEW_TRIALS)
            return count, *tally_sums(count, value, reward.squares, bounds, amendable)
        if not bounds.min <= value <= bounds.max:
            value = self._clip(value)
        unit = bounds.to_unit(value)
        return 1, value, unit, unit * unit

    def _measures(self, reward: Reward, arm: object) -> tuple[int, float, bool, dict[str, Moments]]:
        """The count, the objective's total, whether that was clipped, and all."""
        spec, count = self.spec, 1 if reward.count is None else reward.count
        plain, squares = reward.value if reward.has_value else None, reward.metric_squares
        values = checked_values(spec, plain, reward.metrics, count)
        assert spec.goal is not None
        if reward.squares is not None and squares is None:
            squares = {next(iter(values)): reward.squares} if values else None
        prompt = () if count else self.meters.prompt()
        if spec.objective is not None or (given := values.get(REWARD)) is None:
            moments = moments_of(spec.goal, values, count, squares, prompt)
            return count, self._likely_total(spec.goal, str(arm), count, moments), False, moments
        # A plain reward has its range, and an amendment always adds to it.
        moments = moments_of(spec.goal, values, count, squares, {*prompt, REWARD})
        of_squares = moments[REWARD][2] if squares and count != 1 else None
        _, total, unit, square = self._sums(replace(reward, value=given, squares=of_squares))
        if total != given:
            moments[REWARD] = count, total, total * total / count
        return count, total, total != given, moments | {OBJECTIVE: (count, unit, square)}

    def _drawn(
        self,
        likeness: Likeness,
        context: Context | None,
        step: Step | None,
        decision: StepDecision | None,
    ) -> Drawn:
        """What a reward and its step say of its draw. Raises Rejected."""
        number, arm, probability, names, bucket = likeness
        eligible = None
        if probability is not None and not 0 < probability <= 1:
            raise Rejected(
                Cause.IMPOSSIBLE,
                f"an arm that was played has a `probability` above 0 and at most 1, "
                f"not {probability:g}",
            )
        if names is not None:
            if arm not in names:
                raise Rejected(Cause.IMPOSSIBLE, "the arm that was played is not among `eligible`")
            eligible = self._stratum(self.spec.arm_names.intersection(names) | {arm})
        if decision is None:
            return probability, 0.0, eligible, context, number, bucket
        if probability is None and eligible and decision.weights and arm in decision.weights:
            if not (context and (models := self._models.of(decision.step)) and models.played):
                probability = allocation.scaled(decision.weights, eligible)[arm] or None
        elif probability is None and decision.request_id is not None and arm == decision.arm:
            probability = decision.probability
        if step and step.draw:
            context = context or step.draw.context
            if (playable := step.draw.eligible) and arm in playable:
                eligible = tuple(each for each in playable if each in (eligible or playable))
        return probability, 0.0, eligible, context, number, bucket

    def _stratum(self, eligible: Set[str] | None) -> tuple[str, ...] | None:
        return None if eligible in (None, self.spec.arm_names) else tuple(sorted(eligible or ()))

    def _step_before(self, time: int) -> int:
        """About which step was in force at a time that no open step covers."""
        oldest, length = self.steps.oldest(), self.spec.step.length
        if oldest is None or time >= oldest.decision.time:
            return self.state.step + 1
        earlier = (oldest.decision.time - time) // length if length else 0
        return oldest.decision.step - 1 - earlier
