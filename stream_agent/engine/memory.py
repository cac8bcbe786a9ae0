"""What an experiment holds, and how that is taken for the store and merged back.

An image, with every change taken after it merged in, equals the experiment.
"""

from typing import Any

from msgspec.structs import replace

from stream_agent.engine.host.learner import Learner, PolicyState
from stream_agent.engine.one_arm.shares import Shares
from stream_agent.engine.spec import Spec
from stream_agent.engine.state import ArmCounts, Change, EventCounts, Image
from stream_agent.engine.steps import OpenSteps, Step
from stream_agent.policies.base import BasePolicy


class Memory:
    """`version` and `kind` are as for Learner."""

    def __init__(
        self,
        spec: Spec,
        image: Image,
        version: int | None = None,
        kind: type[BasePolicy[Any, Any]] | None = None,
    ) -> None:
        self.spec, self.state, self.arms = spec, image.state, image.arms
        self.own_arms = image.own_arms
        """How the arms of `spec` differ from those of the table."""
        self.join = image.join
        self.is_crowded = False
        """Its partition has no memory to spare for more arms."""
        self.steps = OpenSteps(image.steps, image.answered, image.unheard)
        self.learner = Learner(image.state.name, spec, image.policy, version, kind)
        self.current = self._step_in_force()
        self.untold: list[str] = []
        """What has become of its alarms, and is yet to be logged."""
        self._kind = kind
        self._ids, self._new_ids = image.ids, bytearray()
        self._changed_arms: dict[str, None] = {}
        self._stored_step, self._stored_version = image.state.step, version
        self._is_restated = version is None
        """It is new, or has changed in a way that only a whole image can hold."""

    @property
    def policy(self) -> Any:
        """None while it is set aside."""
        return self.learner.policy

    @property
    def id_digests(self) -> bytes:
        """Of the rewards' ids that it remembers, one after another."""
        return b"".join(self._ids.buckets)

    @property
    def footprint(self) -> int:
        """About how many bytes of memory it takes, before any ids and requests."""
        return 4096 + 512 * len(self.spec.arm_names)

    def restate(self) -> None:
        """Have the store take a whole image next."""
        self._is_restated = True

    # The results share their parts with the experiment: encode them before it goes on.

    def take_image(self, *, with_join: bool = True) -> Image:
        """All of it. The next change starts from here."""
        image = self.image(self.learner.image())
        if with_join and self.join:
            image.join = self.join
            self.join.mark_stored()
        self.steps.mark_stored()
        self._mark_stored()
        self._stored_version, self._is_restated = self.learner.version, False
        return image

    def image(self, policy: PolicyState) -> Image:
        """Without its open trials."""
        return Image(
            self.state,
            policy,
            self.arms,
            list(self.steps),
            self.steps.answered,
            self._ids,
            self.steps.unheard,
            self.own_arms,
        )

    def take_change(self) -> Change | None:
        """None if only an image can hold what has changed."""
        policy, state = self.learner.take_change(), self.state
        if self._is_restated or self.learner.version != self._stored_version:
            return None
        is_known = state.step == self._stored_step or state.step in self.steps.by_number
        change = Change(
            replace(state, newest=None if is_known else state.newest),
            policy,
            {arm: self.arms[arm] for arm in self._changed_arms},
            self.steps.take_change(),
            bytes(self._new_ids),
            join=self.join.take_change() if self.join else None,
        )
        self._mark_stored()
        return change

    def merge(self, change: Change) -> None:
        """Take in a change that was stored after the image which this was made from."""
        earlier = self.state.newest
        self.state, self._stored_step = change.state, change.state.step
        self.learner.merge(change.policy)
        self.arms |= change.arms
        self.steps.merge(change.steps, self.spec.remember_ids)
        self._ids.extend(change.ids, self.spec.remember_ids)
        step = self.steps.by_number.get(self.state.step)
        self.state.newest = self.state.newest or (step.decision if step else earlier)
        self.current = self._step_in_force()

    def _mark_stored(self) -> None:
        self._stored_step = self.state.step
        self._changed_arms.clear()
        self._new_ids.clear()

    def _step_in_force(self) -> Step | None:
        step = self.steps.by_number.get(self.state.step)
        return step if step and step.ended is None else None

    def _arm_counts(self, arm: str) -> ArmCounts:
        """An arm's counts, for the caller to change."""
        self._changed_arms[arm] = None
        return self.arms.get(arm) or self.arms.setdefault(arm, ArmCounts())

    def _forget(self) -> None:
        """Start learning afresh. Step numbers, remembered ids and orders stay."""
        for step in list(self.steps):
            self.steps.remove(step, self.spec.remember_ids)
        self.steps.take_unheard()
        self.learner = Learner(self.state.name, self.spec, PolicyState(), None, self._kind)
        self.state.counts, self.state.shares = EventCounts(), Shares()
        self.arms, self.current, self._is_restated = {}, None, True
