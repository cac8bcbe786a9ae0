"""An experiment's policy, kept so that no fault of the policy's loses anything.

What is stored of a policy is a snapshot, and the lessons that it has had since. One that raises
is *set aside*: its object is dropped, lessons go on gathering, and `mend` builds it again from
them. So no method here raises for a policy's sake, and the engine's own state is always whole.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, get_args

import lz4.block
from msgspec import Struct, msgpack

from stream_agent.engine.events import HasTime, always
from stream_agent.engine.host.lessons import Chose, Closed, Imposed, Lesson, Previewed, fold
from stream_agent.engine.spec import Spec
from stream_agent.policies.base import BasePolicy, Choice
from stream_agent.policies.panel import open_policy
from stream_agent.policies.registry import BUILT_IN, build_policy, policy_class
from stream_agent.policies.spaces import Arm
from stream_agent.protocol.messages import Reason
from stream_agent.protocol.names import quoted

T = TypeVar("T")

# A snapshot takes the lessons' place once they are a quarter of its size. So what is written stays
# in proportion to what was learned, and a recovery has few lessons to teach again.
_SNAPSHOT_PER_LESSON_BYTES = 4
_SLACK_BYTES, _LEAST_LESSON_BYTES = 2048, 16
_MOST_QUEUED_BYTES = 4 * 2**20
_FAULTS = (Exception, SystemExit)
_REASONS = frozenset(get_args(Reason))
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(list[Lesson]).decode


class PolicyState(Struct, array_like=True, omit_defaults=True):
    """In a change, one with no `saved` adds its lessons to those that came before."""

    saved: bytes | None = None
    lessons: list[bytes] = []
    foreign: list[int] = []
    """The open steps, as of `saved`, whose choices the policy does not know."""
    fault: str | None = None
    folded: list[Imposed] = []
    """The rewards that came while it was set aside, once too many lessons had gathered."""
    is_compressed: bool = False
    """`saved` is an LZ4 block. Format 1 stored the policy's bytes as they were."""

    def snapshot(self) -> bytes | None:
        return lz4.block.decompress(self.saved) if self.is_compressed else self.saved

    @property
    def snapshot_bytes(self) -> int:
        saved = self.saved or b""
        return int.from_bytes(saved[:4], "little") if self.is_compressed else len(saved)


class Learner:
    """Builds its policy on first use. With `kind`, it is for a simulation, and lets faults out."""

    def __init__(
        self,
        name: str,
        spec: Spec,
        stored: PolicyState,
        version: int | None = None,
        kind: type[BasePolicy[Any, Any]] | None = None,
    ) -> None:
        self.version = version
        """The `state_version` of the policy that took the snapshot."""
        self.error: BaseException | None = None
        """A fault that has yet to be reported."""
        self.failures = 0
        self.differed = 0
        """Published choices that the policy did not make again, and that are yet to be reported."""
        self.spec = spec
        # The experiments of one pattern share a seed, and should not explore in lockstep.
        self.seed = spec.seed ^ zlib.crc32(name.encode()) << 32
        self._stored, self._kind = stored, kind
        self._policy: Any = None
        self._foreign: set[int] = set()
        self._fresh: list[Lesson] = []
        self._queued_bytes = sum(map(len, stored.lessons))
        self._save_is_due = False
        self._is_resaved = False
        """It has a snapshot that no change or image has held yet."""
        self._opening: Iterator[None] | None = None
        self._is_plug_in = kind is None and spec.policy_name not in BUILT_IN

    @property
    def fault(self) -> str | None:
        """Why the policy is set aside, if it is."""
        return self._stored.fault

    @property
    def stored(self) -> PolicyState:
        """As it was stored, for a migration to read."""
        return self._stored

    @property
    def policy(self) -> Any:
        """The policy, or None while it is set aside."""
        if self._policy is None and self._stored.fault is None:
            self.mend(always)
        return self._policy

    # Calls

    def choose(self, step: int, eligible: Set[str] | None) -> Choice | None:
        if (policy := self._policy or self.policy) is None:
            return None
        try:
            choice: Choice = policy.choose(eligible)
            if self._is_plug_in:
                self._check_choice(choice)
        except _FAULTS as error:
            self._set_aside(error)
            return None
        if self._kind is None:
            self._fresh.append(Chose(step, eligible, choice))
        return choice

    def best(self) -> Arm | None:
        if (policy := self._policy or self.policy) is None:
            return None
        try:
            arm: Arm = policy.best()
            if self._is_plug_in:
                self._check_arm(arm)
        except _FAULTS as error:
            self._set_aside(error)
            return None
        return arm

    def ask(self, question: Callable[[Any], T]) -> T | None:
        """The answer to a question that changes nothing, or None if the policy is set aside."""
        if (policy := self.policy) is None:
            return None
        try:
            return question(policy)
        except _FAULTS as error:
            self._set_aside(error)
            return None

    def teach(self, lesson: Lesson) -> None:
        if (policy := self._policy or self.policy) is None:
            self._queue(lesson)
            return
        if self._kind is None:
            self._fresh.append(lesson)
        try:
            lesson.teach(policy, self._foreign)
        except _FAULTS as error:
            self._set_aside(error)

    def mend(self, has_time: HasTime) -> bool:
        """Work at building the policy from what is stored. False if it needs another turn."""
        if self._policy is not None:
            return True
        self._opening = self._opening or self._open()
        try:
            for _ in self._opening:
                if not has_time():
                    return False
        except _FAULTS as error:
            self._set_aside(error)
        self._opening = None
        return True

    def respace(self, spec: Spec) -> None:
        """Carry what was learned over to other arms, features, ranges or lengths of a step."""
        # A snapshot with no lessons after it serves as it is, so arms may join in quick succession.
        is_saved = self._policy is None and not (self._stored.lessons or self._fresh)
        if not (is_saved and self._stored.saved) and self.policy is not None:
            self._save()
        self.spec, self._policy, self._opening = spec, None, None

    # Sleeping: a policy that has nothing to do takes far less memory as a snapshot.

    @property
    def is_awake(self) -> bool:
        return self._policy is not None

    @property
    def may_stay_asleep(self) -> bool:
        """Whether what is stored is a snapshot that this release is sure to open as it is."""
        stored, name = self._stored, self.spec.policy_name
        if self._is_plug_in or stored.saved is None or stored.lessons or stored.fault:
            return False
        return bool(self.version == policy_class(name).state_version)

    def sleep(self) -> bool:
        """The next call builds the policy again. True if that leaves a new snapshot to store."""
        self._save_if_changed()
        self._policy = None
        return self._is_resaved

    @contextmanager
    def glance(self) -> Iterator[None]:
        """For a view, which must not leave every policy awake."""
        was_awake = self.is_awake
        try:
            yield
        finally:
            if not was_awake:
                self._policy = None

    # Storing

    @property
    def has_lessons(self) -> bool:
        """Whether a recovery would have to teach any again, which a snapshot now would spare."""
        return self._policy is not None and bool(self._stored.lessons or self._fresh)

    def save_soon(self) -> None:
        self._save_is_due = True

    def image(self) -> PolicyState:
        """All of it, with a new snapshot if the policy is at hand."""
        self._save_if_changed()
        self._pack_fresh()
        self._is_resaved = False
        return self._stored

    def size(self) -> int:
        """The bytes of a snapshot taken now. Unlike `image`, it changes nothing."""
        with suppress(*_FAULTS):
            if self._policy is not None:
                return len(self._policy.snapshot())
        return self._stored.snapshot_bytes + self._queued_bytes

    def take_change(self) -> PolicyState:
        stored = self._stored
        # Reckoned before they are packed, which a busy experiment's lessons then need never be.
        parts = sum([len(getattr(each, "trials", ())) or 1 for each in self._fresh])
        lesson_bytes = self._queued_bytes + _LEAST_LESSON_BYTES * parts
        outweighed = (
            lesson_bytes * _SNAPSHOT_PER_LESSON_BYTES > stored.snapshot_bytes + _SLACK_BYTES
        )
        if self._policy is not None and (outweighed or self._save_is_due):
            self._save()
        if self._is_resaved:
            self._pack_fresh()
            self._is_resaved = False
            return self._stored
        return PolicyState(None, self._pack_fresh(), fault=stored.fault, folded=stored.folded)

    def merge(self, change: PolicyState) -> None:
        if change.saved is not None:
            self._stored, self._queued_bytes = change, sum(map(len, change.lessons))
            return
        self._stored.lessons += change.lessons
        self._stored.fault, self._stored.folded = change.fault, change.folded
        self._queued_bytes += sum(map(len, change.lessons))

    def _save_if_changed(self) -> None:
        if self._policy is not None and (self.has_lessons or self._save_is_due):
            self._save()

    def _save(self) -> None:
        saved = self.ask(lambda policy: bytes(memoryview(policy.snapshot())))
        if saved is None:
            return
        saved = lz4.block.compress(saved)
        self._stored = PolicyState(saved, foreign=sorted(self._foreign), is_compressed=True)
        self.version = self._policy.state_version
        self._fresh, self._queued_bytes, self._save_is_due = [], 0, False
        self._is_resaved = True

    def _pack_fresh(self) -> list[bytes]:
        if not self._fresh:
            return []
        packed, self._fresh = _encode(self._fresh), []
        self._stored.lessons.append(packed)
        self._queued_bytes += len(packed)
        return [packed]

    # Faults

    def _open(self) -> Iterator[None]:
        """Build the policy and teach it every lesson, those that come meanwhile too."""
        spec, stored = self.spec, self._stored
        kind = self._kind or policy_class(spec.policy_name)
        if self.version is not None and self.version > kind.state_version:
            raise ValueError(
                f"its state has version {self.version}, from a newer release of the policy"
            )
        policy = open_policy(
            lambda space, state: build_policy(kind, space, spec.options, self.seed, state),
            spec.space,
            spec.forecasters,
            stored.snapshot(),
        )
        foreign, differed = set(stored.foreign), 0
        for packed in stored.lessons:
            for lesson in _decode(packed):
                lesson.teach(policy, foreign)
                differed += type(lesson) is Chose and lesson.step in foreign
                yield
        for lesson in (*self._fresh, *stored.folded):
            lesson.teach(policy, foreign)
        is_new = stored.saved is None or self.version != kind.state_version
        self._save_is_due |= is_new or bool(differed or stored.fault)
        self._policy, self._foreign, stored.fault = policy, foreign, None
        self.differed += differed

    def _queue(self, lesson: Lesson) -> None:
        # Choices that the policy has open are few, and each must be closed by itself.
        if self._queued_bytes < _MOST_QUEUED_BYTES or isinstance(
            lesson, Chose | Closed | Previewed
        ):
            self._fresh.append(lesson)
        else:
            fold(lesson, self._stored.folded)

    def _set_aside(self, error: BaseException) -> None:
        if self._kind is not None:
            raise error
        if self._stored.fault is None:
            self.error = error
        self.failures += 1
        self._policy, self._stored.fault = None, quoted(error)

    def _check_choice(self, choice: Choice) -> None:
        """What could not be published or stored is the policy's fault, like an exception."""
        self._check_arm(choice.arm)
        if not (
            type(choice) is Choice
            and choice.reason in _REASONS
            and type(choice.probability) in (float, int)
            and 0 <= choice.probability <= 1
            and type(choice.ticket) is int
            and -(2**63) <= choice.ticket < 2**64
        ):
            raise ValueError(f"{choice!r} is not a valid choice")

    def _check_arm(self, arm: Arm) -> None:
        if type(arm) is dict:
            is_valid = arm.keys() == (self.spec.parameters or {}).keys() and all(
                type(value) in (float, int) and math.isfinite(value) for value in arm.values()
            )
        else:
            is_valid = type(arm) is str and arm in self.spec.arm_names
        if not is_valid:
            raise ValueError(f"{arm!r} is not one of the experiment's arms")
