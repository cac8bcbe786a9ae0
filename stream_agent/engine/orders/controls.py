"""What an operator has overruled: a pin, paused arms, and the rollout."""

from collections.abc import Set

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.catalog import is_pattern
from stream_agent.engine.events import Cause, Order, Rejected
from stream_agent.engine.own_arms import fits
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

    def has_expired(self, now: int) -> bool:
        return self.until is not None and self.until <= now

    def rewound(self, now: int) -> "ArmOrder":
        """One that was given by a clock that ran ahead keeps its length, from now."""
        if self.since <= now:
            return self
        return replace(self, since=now, until=self.until and now + self.until - self.since)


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


def _check_addition(spec: Spec, arm: Arm) -> None:
    if not isinstance(arm, str):
        raise _refuse("add needs an arm's name")
    if arm in spec.arm_names:
        return
    wider = replace(spec, arms=(*(spec.arms or ()), arm))
    try:
        wider.validate()
    except ValueError as error:
        raise _refuse(f"{quoted(arm)} cannot be added: {error}") from None
    if not fits(spec, list(wider.arms or ())):
        raise _refuse(f"{quoted(arm)} cannot be added: there are as many arms as there may be")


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
        if order.seconds is not None and order.action not in ("pin", "pause"):
            raise _refuse(f"{order.action} takes no `seconds`: only a pin or a pause expires")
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
        if order.action == "add":
            _check_addition(spec, order.arm)
            return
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

    def expires_at(self) -> int | None:
        """When the time of a pin or a pause is next up."""
        if self.pin is None and not self.paused:
            return None
        orders = self.pin, *self.paused.values()
        return min((o.until for o in orders if o and o.until is not None), default=None)

    def expire(self, now: int) -> bool:
        """Drop the pin and the pauses whose time is up. True if there were any."""
        if (due := self.expires_at()) is None or now < due:
            return False
        if self.pin and self.pin.has_expired(now):
            self.pin = None
        self.paused = {arm: each for arm, each in self.paused.items() if not each.has_expired(now)}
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

    def rewind(self, now: int) -> bool:
        """True if any order was given later than now."""
        orders = self.pin, self.rollout, *self.paused.values()
        if self.rollout and self.rollout.since > now:
            self.rollout = replace(self.rollout, since=now)
        self.pin = self.pin and self.pin.rewound(now)
        self.paused = {arm: each.rewound(now) for arm, each in self.paused.items()}
        return any(each and each.since > now for each in orders)
