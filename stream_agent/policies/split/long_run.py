"""Each arm's plain average over the whole run, against which it may count as down."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from stream_agent.policies.weights import Trials


class _Arm(Struct, array_like=True, gc=False):
    pulls: int = 0
    total: float = 0.0


class LongRun(Struct, array_like=True):
    arms: dict[str, _Arm] = {}

    def add(self, trials: Iterable[Trials]) -> None:
        for each in trials:
            arm = self.arms.get(each.arm) or self.arms.setdefault(each.arm, _Arm())
            arm.pulls += each.count
            arm.total += each.total

    def keep(self, names: Collection[str]) -> None:
        """Forget every other arm."""
        self.arms = {name: arm for name, arm in self.arms.items() if name in names}

    def pulls(self, name: str) -> int:
        return arm.pulls if (arm := self.arms.get(name)) else 0

    def average(self, name: str) -> float:
        """0 if the arm has no rewards."""
        arm = self.arms.get(name)
        return arm.total / arm.pulls if arm and arm.pulls else 0.0
