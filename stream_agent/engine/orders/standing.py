"""Orders that name a pattern. Every match obeys them, also one that starts later."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from stream_agent.engine.catalog import Catalog, matcher
from stream_agent.engine.events import Cause, Order, Rejected
from stream_agent.engine.orders.controls import Controls
from stream_agent.protocol.names import quoted

MOST_ORDERS = 1000
_SUBJECTS = {"unpin": "pin", "resume": "pause"}


class StandingOrder(Struct, frozen=True, array_like=True):
    number: int
    since: int
    order: Order


class StandingOrders:
    """A partition's log of them. An experiment notes the number of the last that it has seen.

    So giving one costs no more than noting it, and each experiment obeys in a turn of its own.
    """

    def __init__(self, orders: Iterable[StandingOrder] = ()) -> None:
        self.orders = list(orders)
        self.has_changed = False

    @property
    def newest(self) -> int:
        return self.orders[-1].number if self.orders else 0

    def add(self, order: Order, now: int) -> None:
        """It takes the place of the pattern's earlier order on the same matter. Raises Rejected."""
        kept = [each for each in self.orders if _matter(each.order) != _matter(order)]
        if len(kept) >= MOST_ORDERS:
            raise Rejected(Cause.REFUSED, f"there are {MOST_ORDERS:,} orders for patterns already")
        self.orders = [*kept, StandingOrder(self.newest + 1, now, order)]
        self.has_changed = True

    def rewind(self, now: int) -> None:
        self.has_changed |= any(each.since > now for each in self.orders)
        self.orders = [replace(each, since=min(now, each.since)) for each in self.orders]

    def after(self, number: int, name: str) -> Iterator[StandingOrder]:
        """Those above this number that apply to an experiment, in order."""
        for each in self.orders:
            if each.number > number and matcher(each.order.experiment).match(name):
                yield each


def check_order(catalog: Catalog, standing: StandingOrders, order: Order) -> None:
    """Raise Rejected unless some table that the pattern overlaps could obey the command."""
    pattern = order.experiment
    refusal = Rejected(Cause.UNKNOWN_EXPERIMENT, f"no experiment matches {quoted(pattern)}")
    for table, spec in catalog.specs.items():
        if matcher(pattern).match(table) or matcher(table).match(pattern):
            is_added = any(
                (each.order.action, each.order.arm) == ("add", order.arm)
                for each in standing.orders
            )
            may_have_it = spec.arms and (is_added or spec.new_arms) and order.action != "add"
            arms = (*(spec.arms or ()), str(order.arm))
            try:
                Controls().obey(replace(spec, arms=arms) if may_have_it else spec, order, 0)
            except Rejected as error:
                refusal = error
            else:
                return
    raise refusal


def _matter(order: Order) -> tuple[str, str, object]:
    subject = _SUBJECTS.get(order.action, order.action)
    return order.experiment, subject, order.arm if subject in ("pause", "add") else None
