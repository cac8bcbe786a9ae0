"""What every kind of experiment does with a reward: find its step, and count it once."""

from abc import abstractmethod

from stream_agent.engine.events import Cause, Effects, Outcome, Rejected, Reward
from stream_agent.engine.recent_ids import digest_of
from stream_agent.engine.runs import LONGEST, Run
from stream_agent.engine.steps import Step
from stream_agent.engine.transitions import Transitions
from stream_agent.stats.arrays import Floats


class Intake(Transitions):
    @abstractmethod
    def reward(self, reward: Reward, now: int, out: Effects) -> None: ...

    @abstractmethod
    def reward_run(self, run: Run, times: list[int], now: int, out: Effects) -> bool:
        """Apply a run that `room_for_a_run` has allowed. False if it declines."""

    def end_batch(self, now: int, out: Effects) -> None:
        """No more events will come before the next commit."""

    def room_for_a_run(self) -> int:
        """How many more single rewards can neither end the step in force nor be its first."""
        if (step := self.current) is None or not step.count or self.join:
            return 0
        return int(max(0, min(LONGEST, self.spec.step.quota - step.count - 1)))

    def count_duplicate(self, reward: Reward, out: Effects) -> None:
        self.state.counts.duplicates += reward.count or 1
        out.counts[Outcome.DUPLICATE] += reward.count or 1

    # Checks, which change nothing

    def _clip(self, value: float) -> float:
        bounds = self.spec.reward
        if bounds.out_of_range == "reject":
            raise Rejected(
                Cause.OUT_OF_RANGE,
                f"the reward {value:.15g} is outside the range [{bounds.min:g}, {bounds.max:g}]",
            )
        return min(bounds.max, max(bounds.min, value))

    def _in_range(self, values: Floats) -> bool:
        bounds = self.spec.reward
        return bool(bounds.min <= values.min() and values.max() <= bounds.max)

    def _step_of(self, reward: Reward) -> Step | None:
        """The open step that a reward's number, request or else its time names."""
        if reward.step is not None:
            if reward.step > self.state.step:
                raise Rejected(
                    Cause.FUTURE_STEP,
                    f"step {reward.step} has not started; the newest is {self.state.step}",
                )
            return self.steps.by_number.get(reward.step)
        if self._names_a_step(reward):
            return self.steps.by_request.get(str(reward.request_id))
        return self.steps.in_force_at(reward.time, self.state.step)

    def _names_a_step(self, reward: Reward) -> bool:
        return reward.step is not None or (
            reward.request_id is not None and self.spec.step.on_request
        )

    # Counting

    def _is_new(self, reward: Reward, now: int, out: Effects) -> bool:
        """Note that a valid reward has come. False if it is a duplicate."""
        self.state.active_at = self.state.rewarded_at = now
        if reward.id is None:
            return True
        digest = digest_of(reward.id.encode())
        if not self._ids.add((digest,), self.spec.remember_ids):
            self._new_ids += digest
            return True
        self.count_duplicate(reward, out)
        return False

    def _new_in(self, run: Run, now: int, out: Effects) -> list[bool] | None:
        """`_is_new` for each reward of a run. None if they all are."""
        self.state.active_at = self.state.rewarded_at = now
        digests = [digest_of(str(each.id).encode()) for each in run if each.id is not None]
        if not (known := self._ids.add(digests, self.spec.remember_ids)):
            self._new_ids += b"".join(digests)
            return None
        self.state.counts.duplicates += len(known)
        out.counts[Outcome.DUPLICATE] += len(known)
        is_new = [True] * len(run)
        named = [place for place, each in enumerate(run) if each.id is not None]
        for place in known:
            is_new[named[place]], digests[place] = False, b""
        self._new_ids += b"".join(digests)
        return is_new

    def _count_run(self, arm: str, values: Floats, total: float, out: Effects) -> None:
        """Count an arm's new rewards, in the step in force."""
        step, count = self.current, len(values)
        assert step is not None, "or there would have been no room for a run"
        self.state.counts.rewards += count
        self.state.counts.total += total
        out.counts[Outcome.ACCEPTED] += count
        step.count += count
        step.total += total
        self.steps.touch(step)
        self._arm_counts(arm).add_each(values, total)

    def _discard(self, step: Step | None, out: Effects) -> None:
        """The caller's own fault: no arm is blamed for it, nor for the silence that it leaves."""
        self.state.counts.discarded += 1
        out.counts[Outcome.DISCARDED] += 1
        if step is not None:
            step.is_blameless = True
            self.steps.touch(step)
            if step.decision.request_id is not None and self.spec.step.quota == 1:
                self._settle(step, out)
