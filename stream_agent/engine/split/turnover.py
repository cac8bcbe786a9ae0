"""With `new_arms`, an arm joins when it is first played, and leaves when nobody offers it."""

from collections.abc import Collection, Iterable
from typing import Any

from stream_agent.engine.events import Cause, Rejected
from stream_agent.engine.own_arms import fits
from stream_agent.engine.spec import Spec, millis
from stream_agent.engine.split.teaching import SplitTeaching
from stream_agent.protocol.names import name_fault, quoted

_NOTE_MILLIS = 1000
"""An offer is noted once in this time, so that most rewards change no arm but their own."""


class Turnover(SplitTeaching):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._noted: set[str] = set()
        self._noted_at = 0

    def _making_room(self, new: Collection[str], offered: Collection[str]) -> list[str]:
        """The arms that must leave for these to join, the longest idle first. Raises Rejected."""
        for arm in new:
            if fault := name_fault(arm):
                raise Rejected(Cause.INVALID, fault)
        arms, leaving = [*(self.spec.arms or ()), *new], []
        is_crowded = self.is_crowded
        if self.learner.fault is None and not is_crowded and fits(self.spec, arms):
            return []
        # The lessons that wait for a policy that is set aside are about the arms that it had.
        idle = [] if self.learner.fault else self._may_leave()
        # Of arms that were offered in the same second, this event's own go last.
        for arm in sorted(idle, key=lambda each: (each in offered, self._offered_at(each))):
            leaving.append(arm)
            arms.remove(arm)
            if fits(self.spec, arms) and not (is_crowded and len(leaving) < len(new)):
                return leaving
        why = "its policy is set aside" if self.learner.fault else "no arm can leave to make room"
        raise Rejected(Cause.UNKNOWN_ARM, f"{quoted(min(new))} cannot join: {why}")

    def _note_offer(self, arms: Iterable[str] | None, now: int) -> None:
        """None is every arm."""
        # Rounded, so that noting it again after a restart changes nothing.
        if (now := now - now % _NOTE_MILLIS) != self._noted_at:
            self._noted, self._noted_at = set(), now
        known = self.spec.arm_names
        if not self._noted.issuperset(arms := known if arms is None else arms):
            for arm in sorted(known.intersection(arms) - self._noted):
                self._arm_counts(arm).offered = max(now, self._offered_at(arm))
                self._noted.add(arm)

    def _drop_idle(self, now: int) -> None:
        newest, most = self.state.newest, millis(self.spec.arm_idle_seconds)
        if self.learner.fault or (newest and newest.time // _NOTE_MILLIS == now // _NOTE_MILLIS):
            return
        # An arm of the table stays through a silence, or a quiet weekend would empty the table.
        heard_at, is_listed, idle = self.state.rewarded_at or 0, self.own_arms.is_listed, []
        for arm in self._may_leave():
            if not (offered := self._offered_at(arm)) or offered > now:
                self._arm_counts(arm).offered = now
            elif (heard_at if is_listed(arm) else now) - offered >= most + _NOTE_MILLIS:
                idle.append(arm)
        if len(idle) == len(self.spec.arm_names) - len(self.state.controls.paused):
            idle = sorted(idle, key=self._offered_at)[:-1]
        if idle:
            self._change_arms((), idle, now)

    def _forget(self) -> None:
        super()._forget()
        self._noted = set()

    def _may_leave(self) -> list[str]:
        """An order, a guard or the baseline that names an arm must not be lost with it."""
        controls, named = self.state.controls, self.spec.named_arms
        pinned = controls.pin and controls.pin.arm
        arms = self.spec.arms or ()
        return [a for a in arms if not (a in named or a in controls.paused or a == pinned)]

    def _offered_at(self, arm: str) -> int:
        counts = self.arms.get(arm)
        return counts.offered if counts else 0

    def _follow_spec(self, earlier: Spec) -> None:
        if gone := earlier.arm_names - self.spec.arm_names:
            for evidence in self.split.all_evidence:
                evidence.forget(gone)
            self.split.losses.forget(gone)
            self.split.strays = [arm for arm in self.split.strays if arm not in gone]
            self._replace_alarms([each for each in self.split.alarms if each.arm not in gone])
            self.split.adherence.forget(gone)
            self._noted -= gone
            for arm in gone:
                self._pending.latest.pop(arm, None)
        super()._follow_spec(earlier)
