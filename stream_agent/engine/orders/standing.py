"""Orders that name a pattern. Every match obeys them, also one that starts later."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from stream_agent.engine.catalog import Catalog, matcher
from stream_agent.engine.events import Cause, Command, Rejected
from stream_agent.engine.orders.controls import Controls
from stream_agent.protocol.names import quoted

MOST_ORDERS = 1000
_SUBJECTS = {"unpin": "pin", "resume": "pause"}


class StandingOrder(Struct, frozen=True, array_like=True):
    number: int
    since: int
    command: Command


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

    def add(self, command: Command, now: int) -> None:
        """It takes the place of the pattern's earlier order on the same matter. Raises Rejected."""
        kept = [order for order in self.orders if _matter(order.command) != _matter(command)]
        if len(kept) >= MOST_ORDERS:
            raise Rejected(Cause.REFUSED, f"there are {MOST_ORDERS:,} orders for patterns already")
        self.orders = [*kept, StandingOrder(self.newest + 1, now, command)]
        self.has_changed = True

    def after(self, number: int, name: str) -> Iterator[StandingOrder]:
        """Those above this number that apply to an experiment, in order."""
        for order in self.orders:
            if order.number > number and matcher(order.command.experiment).match(name):
                yield order


def check_order(catalog: Catalog, command: Command) -> None:
    """Raise Rejected unless some table that the pattern overlaps could obey the command."""
    pattern = command.experiment
    refusal = Rejected(Cause.UNKNOWN_EXPERIMENT, f"no experiment matches {quoted(pattern)}")
    for table, spec in catalog.specs.items():
        if matcher(pattern).match(table) or matcher(table).match(pattern):
            try:
                Controls().obey(spec, command, 0)
            except Rejected as error:
                refusal = error
            else:
                return
    raise refusal


def _matter(command: Command) -> tuple[str, str, object]:
    subject = _SUBJECTS.get(command.action, command.action)
    return command.experiment, subject, command.arm if subject == "pause" else None
