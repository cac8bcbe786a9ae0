"""What an operator has overruled: a pin, paused arms, and the rollout."""

from collections.abc import Set

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.catalog import is_pattern
from stream_agent.engine.events import Cause, Order, Rejected
from stream_agent.engine.spec import Spec, millis
from stream_agent.policies.spaces import Arm
from stream_agent.protocol.names import quoted


class ArmOrder(Struct, frozen=True):
    """A pin or a pause, with who gave it and why."""

    arm: Arm
    since: int
    until: int | None = None
    by: str | None = None
    why: str | None = None
    is_standing: bool = False
    """It was given for a pattern."""


class Rollout(Struct, frozen=True):
    """An order that takes the place of the file's `rollout`, until that key is changed."""

    share: float
    since: int
    by: str | None = None
    why: str | None = None


def check_arm(spec: Spec, arm: Arm) -> None:
    """Raise Rejected unless the experiment has this arm, or this is a setting of its parameters."""
    if spec.parameters is None:
        if not isinstance(arm, str) or arm not in spec.arm_names:
            raise Rejected(Cause.UNKNOWN_ARM, f"there is no arm {quoted(arm)}")
    elif isinstance(arm, str) or arm.keys() != spec.parameters.keys():
        raise Rejected(
            Cause.UNKNOWN_ARM,
            f"the arm {quoted(arm)} is not a value for each of {', '.join(spec.parameters)}",
        )


def _refuse(message: str) -> Rejected:
    return Rejected(Cause.REFUSED, message)


def _checked_setting(spec: Spec, arm: Arm) -> Arm:
    if spec.parameters is None or isinstance(arm, str):
        return arm
    setting = {}
    for name, parameter in spec.parameters.items():
        value = arm[name]
        if not parameter.min <= value <= parameter.max:
            raise _refuse(f"{name} = {value:g} is outside [{parameter.min:g}, {parameter.max:g}]")
        if parameter.is_whole and value % 1:
            raise _refuse(f"{name} takes whole numbers, not {value:g}")
        setting[name] = int(value) if parameter.is_whole else value
    return setting


def can_play(spec: Spec, arm: Arm) -> bool:
    """Whether this is one of the arms, or a setting within the parameters' ranges."""
    try:
        check_arm(spec, arm)
        _checked_setting(spec, arm)
    except Rejected:
        return False
    return True


class Controls(Struct, omit_defaults=True):
    """Invariants: some arm is not paused, and the pinned arm is not."""

    pin: ArmOrder | None = None
    paused: dict[str, ArmOrder] = {}
    rollout: Rollout | None = None

    @property
    def has_own(self) -> bool:
        """Whether a pin or a pause was given for this very experiment."""
        return any(o is not None and not o.is_standing for o in (self.pin, *self.paused.values()))

    def obey(self, spec: Spec, order: Order, now: int) -> None:
        """Check a command and make its change to the orders, or raise Rejected."""
        if order.action == "learn" or order.history is not None:
            raise _refuse('only learn takes a `history`, for one experiment with policy = "split"')
        if order.seconds is not None and order.action != "pin":
            raise _refuse(f"{order.action} takes no `seconds`: only a pin expires")
        if (order.share is None) == (order.action == "rollout"):
            raise _refuse("rollout needs a `share`, and no other command takes one")
        if order.action == "rollout" and not spec.splits:
            raise _refuse('rollout needs a policy that publishes weights, as "split" does')
        if order.action in ("unpin", "reset", "rollout"):
            if order.arm is not None:
                raise _refuse(f"{order.action} takes no `arm`: it acts on the whole experiment")
            if order.action == "unpin":
                self.pin = None
            elif order.share is not None:
                self.rollout = Rollout(order.share, now, order.by, order.why)
            return
        if order.arm is None:
            raise _refuse(f"{order.action} needs an `arm`")
        if order.action != "pin" and spec.arms is None:
            raise _refuse(f"{order.action} needs named arms; pin a setting instead")
        check_arm(spec, order.arm)
        arm = _checked_setting(spec, order.arm)
        until = None if order.seconds is None else now + millis(order.seconds)
        given = ArmOrder(arm, now, until, order.by, order.why, is_pattern(order.experiment))
        if order.action == "pin":
            if isinstance(arm, str) and arm in self.paused:
                raise _refuse(f"{quoted(arm)} is paused; resume it first")
            self.pin = given
        elif order.action == "pause":
            self._pause(spec, str(arm), given)
        else:
            self.paused.pop(str(arm), None)

    def _pause(self, spec: Spec, arm: str, given: ArmOrder) -> None:
        if self.pin is not None and self.pin.arm == arm:
            raise _refuse(f"{quoted(arm)} is pinned; unpin it, or pin another arm, first")
        if spec.arm_names - self.paused.keys() == {arm}:
            raise _refuse(f"{quoted(arm)} is the last arm that is not paused")
        self.paused[arm] = given

    def expire_pin(self, now: int) -> bool:
        """Drop the pin if its time is up. True if it was."""
        if self.pin is None or self.pin.until is None or now < self.pin.until:
            return False
        self.pin = None
        return True

    def playable(self, spec: Spec, eligible: Set[str] | None) -> Set[str] | None:
        """The eligible arms that are not paused. None stands for every arm."""
        if not self.paused:
            return eligible
        return (spec.arm_names if eligible is None else eligible) - self.paused.keys()

    def fit(self, spec: Spec) -> None:
        """Drop the orders that a changed configuration leaves without meaning."""
        self.paused = {arm: given for arm, given in self.paused.items() if arm in spec.arm_names}
        if len(self.paused) == len(spec.arm_names):
            self.paused = {}
        if self.pin is not None and not can_play(spec, self.pin.arm):
            self.pin = None

    def rewind(self, now: int) -> None:
        """A pin that was given by a clock that ran ahead keeps its length, from now."""
        pin = self.pin
        if pin is not None and pin.since > now:
            self.pin = replace(pin, since=now, until=pin.until and now + pin.until - pin.since)
