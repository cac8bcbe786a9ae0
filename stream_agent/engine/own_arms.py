"""How an experiment's arms differ from its table's, as they are added, join and leave."""

import math

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.spec import Spec
from stream_agent.policies.split.context.policy import MOST_ARMS
from stream_agent.protocol import limits


class OwnArms(Struct, array_like=True):
    gained: dict[str, bool] = {}
    """The arms that have come since, in order, and whether each came by an operator's order."""
    lost: list[str] = []
    """The table's arms that have left. One that has come back is in `gained` as well."""

    def is_listed(self, arm: str) -> bool:
        """Whether one of the experiment's arms is also in its table."""
        return arm not in self.gained or arm in self.lost

    def lose(self, arm: str) -> None:
        if self.gained.pop(arm, None) is None:
            self.lost.append(arm)

    def under(self, table: Spec) -> tuple["OwnArms", Spec]:
        """What still holds of them under this table, and the table with the arms that result."""
        if not (table.arms and (self.gained or self.lost)):
            return OwnArms(), table
        may_leave = table.arm_names - table.named_arms if table.new_arms else frozenset()
        own = OwnArms(lost=[arm for arm in self.lost if arm in may_leave])
        arms = [arm for arm in table.arms if arm not in own.lost]
        for arm, is_ordered in self.gained.items():
            is_kept = arm not in arms and (is_ordered or table.new_arms)
            if is_kept and fits(table, [*arms, arm]):
                own.gained[arm] = is_ordered
                arms.append(arm)
        return (own, replace(table, arms=tuple(arms))) if arms else (OwnArms(), table)


def fits(spec: Spec, arms: list[str]) -> bool:
    """Whether the experiment could have these arms, by every limit on their number."""
    least = spec.guard.min_share
    return (
        len(arms) <= (MOST_ARMS if spec.context else limits.ARMS)
        and (isinstance(least, dict) or least * len(arms) <= 1 + 1e-9)
        and len("".join(arms).encode()) <= (limits.SPLIT_NAME_BYTES if spec.splits else math.inf)
    )
