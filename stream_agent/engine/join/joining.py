"""How any experiment takes exposures and tracked events. Each kind learns from them in its way."""

from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from stream_agent.engine.events import Cause, Effects, HasTime, Outcome, Rejected, Reward
from stream_agent.engine.intake import Intake
from stream_agent.engine.join.trials import Join, TrialUpdates
from stream_agent.engine.metrics.values import checked_values
from stream_agent.engine.state import Change
from stream_agent.protocol import limits
from stream_agent.protocol.names import quoted

_encode = msgpack.Encoder().encode


class Joining(Intake):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.trials_elsewhere = 0
        """Those that are open in the other experiments of its partition."""
        self._fit_join()

    def _exposure(self, event: Reward, now: int) -> tuple[int, float, bytes]:
        """The step, the probability or 0, and a list that starts with the arm. Raises Rejected."""
        raise NotImplementedError

    def _take_updates(self, updates: TrialUpdates, now: int, out: Effects) -> None:
        raise NotImplementedError

    def take(self, event: Reward, now: int, out: Effects) -> None:
        """A reward, an exposure or a tracked event. Raises Rejected."""
        if event.key is None and self.join is None and not event.expose:
            self.reward(event, now, out)
            return
        windows = self.spec.windows
        if (
            event.expose
            and event.key is not None
            and windows
            and not (event.metrics or event.has_value)
        ):
            self._put(event, event.key, {}, now, out)
            return
        named = list(event.metrics) if type(event.metrics) is dict else []
        if event.has_value and not event.discard and self.spec.goal:
            named += self.spec.goal.terms
        is_bare = not event.has_value and (event.arm, event.step, event.request_id) == (None,) * 3
        if event.discard or not (
            event.expose or (event.key is not None and is_bare) or windows.keys() & named
        ):
            self.reward(event, now, out)
        elif not windows or (stray := [name for name in named if name not in windows]):
            what = quoted(stray[0]) if windows else "metric"
            raise Rejected(
                Cause.UNKNOWN_METRIC,
                f"`expose` and `track` need `metrics` with a `window`, and it has no such {what}",
            )
        elif event.key is None or event.count:
            raise Rejected(
                Cause.INVALID,
                "`key` is missing, or it is a tally: `expose` and `track` are for one key each, "
                "and only they report metrics with a `window`",
            )
        else:
            plain = event.value if event.has_value else None
            self._put(
                event, event.key, checked_values(self.spec, plain, event.metrics, 0), now, out
            )

    def _put(
        self, event: Reward, key: int, values: dict[str, float], now: int, out: Effects
    ) -> None:
        assert self.join is not None
        time = max(0, min(now, event.time))
        if event.expose:
            step, probability, note = self._exposure(event, now)
            self.join.put((key, time, step, probability, False), note, now)
            self.state.active_at = self.state.rewarded_at = now
        if values and event.id is not None:
            # A refund may well have the id of its order, and so may an event of other metrics.
            # An order may be refunded in parts, which only their amounts then tell apart.
            kinds = sorted(f"{float(v)}*{name}" if v < 0 else name for name, v in values.items())
            event = replace(event, id=" ".join([event.id, str(key), *kinds]))
        if values and self._is_new(event, now, out):
            self.join.put((key, time, 0, 0.0, True), _encode(values), now)
        if self.join.unapplied > limits.WAITING_EVENTS:
            self._work(self.join, 0, out)

    def join_deadlines(self) -> dict[str, int]:
        return self.join.deadlines() if self.join else {}

    def joins_at(self) -> int | None:
        """The watermark at which there are events to apply, or trials to close."""
        return min(self.join.deadlines().values(), default=None) if self.join else None

    def join_up(self, watermark: int, out: Effects, has_time: HasTime) -> None:
        while self.join and (due := self.joins_at()) is not None and due <= watermark:
            self._work(self.join, watermark, out)
            if not has_time():
                break

    def expires_at(self) -> int | None:
        return None if self.join_deadlines() else super().expires_at()

    def merge(self, change: Change) -> None:
        super().merge(change)
        self.merge_join(change)

    def merge_join(self, change: Change) -> None:
        if self.join and change.join:
            self.join.merge(change.join)

    def _work(self, join: Join, watermark: int, out: Effects) -> None:
        late, unmatched = join.progress.late, join.progress.unmatched
        updates = join.work(watermark, out.now, max(1, limits.OPEN_TRIALS - self.trials_elsewhere))
        if lost := join.progress.late + join.progress.unmatched - late - unmatched:
            out.counts[Outcome.UNMATCHED] += lost
        self._take_updates(updates, out.now, out)

    def _fit_join(self) -> None:
        self.join = (self.join or Join()) if self.spec.windows else None
        if self.join:
            self.join.fit(self.spec.windows, self.spec.window_grace)

    def _forget(self) -> None:
        super()._forget()
        self.join = None
        self._fit_join()
