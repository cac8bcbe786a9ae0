"""The open trials of one experiment, and the rules by which events open, add to and close them.

Events wait until the watermark shows that no earlier one is unread, and are then applied in the
order of their own times. So neither a backlog nor the order of the topics changes a result.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct, field, msgpack
from numpy.typing import NDArray

from stream_agent.engine.join.tape import Row, Tape, TapeChange
from stream_agent.engine.join.windows import Window
from stream_agent.protocol import limits

SKEW_MILLIS = 60_000
"""An event may be dated so long before its exposure, as its clock may be another's."""
_PATIENCE_MILLIS = 300_000
"""For at least so long after it has come, an event waits for its exposure."""
_CHUNK = 1000
_SUM = "sum "
_LAYOUTS = {
    # Key, time, step, probability, whether it is tracked, note.
    "waiting": "<Qqqf?H",
    # Key, time, when it stops waiting, whether it has been claimed, note.
    "orphans": "<Qqq?H",
    # The fields of Trial.
    "trials": "<Qqqqf?H",
    # The first trial that a note is about, and the time.
    "plans": "<qqH",
}
_decode = msgpack.Decoder().decode


class Trial(NamedTuple):
    """`time` is its exposure's, and `opened` the clock's. A `probability` of 0 is unknown."""

    key: int
    time: int
    opened: int
    step: int
    probability: float
    has_switched: bool
    note: int


class TrialUpdates(Struct):
    """What some work has brought about. A note is a list that begins with the arm."""

    opened: list[tuple[int, Trial, bytes]] = []
    """Each with its number."""
    added: list[tuple[Trial, bytes, dict[str, float]]] = []
    metrics: list[str] = []
    closed: list[tuple[int, Trial, bytes, tuple[float, ...]]] = []
    """Each with its final sums of `metrics`."""


class Progress(Struct, array_like=True, gc=False):
    since: int = 0
    """The watermark at which the waiting events are due."""
    horizon: int = 0
    """Every event up to this time has been applied, once no batch is under way."""
    cut: int = 0
    until: int = 0
    done: int = 0
    """The batch is the waiting rows below `cut`. Those after the time `until` wait on."""
    trials: int = 0
    switched: int = 0
    skipped: int = 0
    matched: int = 0
    late: int = 0
    unmatched: int = 0


class JoinChange(Struct, array_like=True):
    progress: Progress
    tapes: dict[str, TapeChange]


class Join(Struct, array_like=True, dict=True):
    """Call `fit` before it takes events. Times are in milliseconds."""

    progress: Progress = field(default_factory=Progress)
    tapes: dict[str, Tape] = {}

    def __post_init__(self) -> None:
        self.is_stored = False
        self._order: NDArray[Any] | None = None

    def fit(self, windows: Mapping[str, Window], grace: int) -> None:
        """A trial stays open for `grace` after its window. A new metric is only for new trials."""
        old = self.tapes
        self.tapes = {n: old[n] if n in old else Tape(layout) for n, layout in _LAYOUTS.items()}
        self.waiting, self.orphans, self.trials, self.plans = self.tapes.values()
        end, self._windows, self._grace = self.trials.end, windows, grace
        self._sums = {name: old.get(_SUM + name, Tape("<d", end, end)) for name in windows}
        self.tapes |= {_SUM + name: tape for name, tape in self._sums.items()}
        self.longest = max(each.length for each in windows.values())
        self._patience = max(_PATIENCE_MILLIS, grace)
        self._trim()

    @property
    def unapplied(self) -> int:
        return self.waiting.end - self.waiting.first - self.progress.done

    @property
    def oldest(self) -> Trial:
        return Trial(*self.trials[self.trials.first])

    def put(self, row: Row, note: bytes, now: int) -> None:
        """An event, as a row of `waiting`. A tracked one has its metrics for a note."""
        if self.waiting.end == self.progress.cut:
            self.progress.since = now
        self.waiting.append(row, note)

    def deadlines(self) -> dict[str, int]:
        """The watermarks at which there is work, by its kind."""
        progress, due = self.progress, {}
        if progress.cut > self.waiting.first:
            return {"batch": 0}
        if self.waiting:
            due["events"] = progress.since
        if self.orphans:
            due["orphans"] = self.orphans[self.orphans.first][2]
        for name, sums in self._sums.items():
            if sums:
                due[_SUM + name] = self._closes_at(
                    self.trials[sums.first], self._windows[name].read
                )
        return due

    def work(self, watermark: int, now: int | None, room: float) -> TrialUpdates:
        """Do a few milliseconds of what is due. At most `room` trials may be open.

        Without `now`, each event is taken to have come at its own time.
        """
        progress, updates = self.progress, TrialUpdates()
        is_under_way = progress.cut > self.waiting.first
        if not is_under_way and not self._close(updates):
            if self.unapplied > limits.WAITING_EVENTS:
                # The older half cannot wait. No trial closes by this time, so none misses a result.
                progress.until = int(np.median(self.waiting.column(1, self.waiting.end)))
            else:
                progress.until = progress.horizon = watermark
            progress.cut, progress.done = self.waiting.end, 0
            is_under_way = progress.cut > self.waiting.first
        if is_under_way:
            self._release(now, room, updates)
        return updates

    def rewind(self, now: int) -> None:
        """Waiting events keep their order for now, and are brought back as they are released."""
        progress, plans = self.progress, self.plans
        progress.since, progress.horizon = min(now, progress.since), min(now, progress.horizon)
        progress.until = min(now, progress.until)
        for number in range(plans.first, plans.end):
            first, time, note = plans[number]
            plans[number] = first, min(now, time), note
        for tape, latest in (self.trials, now), (self.orphans, now + self._patience):
            for number in reversed(range(tape.first, tape.end)):
                key, time, clock, *rest = tape[number]
                if clock <= latest:
                    break
                tape[number] = key, min(now, time), latest, *rest

    def _release(self, clock: int | None, room: float, updates: TrialUpdates) -> None:
        progress, waiting = self.progress, self.waiting
        if self._order is None:
            # Of events with the same time, an exposure comes first.
            ranks = 2 * waiting.column(1, progress.cut) + waiting.column(4, progress.cut)
            self._order = waiting.first + ranks.argsort(kind="stable")
        for number in self._order[progress.done : progress.done + _CHUNK].tolist():
            progress.done += 1
            row = waiting[number]
            key, time, step, chance, is_tracked, _ = row
            note, now = waiting.note(number, row), time if clock is None else clock
            if time > progress.until:
                self.put((key, min(time, now), step, chance, is_tracked), note, progress.until + 1)
            elif not is_tracked:
                self._expose(Trial(key, time, now, step, chance, False, 0), note, room, updates)
            elif not self._track(key, time, note, updates):
                self.orphans.append((key, time, now + self._patience, False), note)
                self._give_up_orphans()
        if progress.done == len(self._order):
            waiting.trim(progress.cut)
            progress.done, self._order = 0, None

    def _expose(self, new: Trial, note: bytes, room: float, updates: TrialUpdates) -> None:
        progress, trials = self.progress, self.trials
        for number, row in trials.find(new.key):
            if abs(new.time - row[1]) < self.longest:
                first = trials.note(number, row)
                if first != note and not row[5] and _decode(first)[0] != _decode(note)[0]:
                    trials[number] = *row[:5], True, row[6]
                    progress.switched += 1
                return
        # As the last quarter of the room fills, ever fewer keys are in the sample. It goes by the
        # key's hash, or users who return often would have more chances to get in.
        if (new.key >> 32) % 2**16 >= 2**16 * 4 * (1 - (trials.end - trials.first) / room):
            progress.skipped += 1
            return
        updates.opened.append((trials.end, new, note))
        progress.trials += 1
        trials.append(new[:-1], note)
        for sums in self._sums.values():
            sums.append((0.0,))
        early = [each for each in self.orphans.find(new.key) if not each[1][3]]
        for number, row in sorted(early, key=lambda each: each[1][1]) if early else ():
            if self._track(new.key, row[1], self.orphans.note(number, row), updates):
                self.orphans[number] = *row[:3], True, row[4]

    def _track(self, key: int, time: int, note: bytes, updates: TrialUpdates) -> bool:
        """False if it finds no trial."""
        found = [e for e in self.trials.find(key) if -SKEW_MILLIS <= time - e[1][1] < self.longest]
        if not found:
            return False
        (number, row), added, is_late = found[-1], {}, False
        for name, amount in _decode(note).items():
            if (sums := self._sums.get(name)) is None:
                continue
            if time - row[1] >= self._windows[name].length or number < sums.first:
                is_late = True
                continue
            (total,) = sums[number]
            if self._windows[name].once:  # Only a refund changes the first amount.
                amount = max(amount, -total) if amount < 0 else 0.0 if total else amount
            if amount:
                sums[number], added[name] = (total + amount,), amount
        self.progress.late += is_late
        self.progress.matched += not is_late
        if added:
            updates.added.append((Trial(*row), self.trials.note(number, row), added))
        return True

    def _give_up_orphans(self) -> None:
        orphans, progress = self.orphans, self.progress
        for number in range(orphans.first, min(orphans.end, orphans.first + _CHUNK)):
            _, _, until, is_claimed, _ = orphans[number]
            if until > progress.horizon and len(orphans) <= limits.WAITING_EVENTS:
                break
            progress.unmatched += not is_claimed
            orphans.trim(number + 1)

    def _closes_at(self, row: Row, read: int) -> int:
        """One that is read long after its time must still wait for the events that follow it."""
        return int(max(row[1] + read, row[2]) + self._grace)

    def _close(self, updates: TrialUpdates) -> bool:
        """Read the sums whose windows lie behind the horizon. False if nothing was due."""
        horizon, trials = self.progress.horizon, self.trials
        due = [kind for kind, at in self.deadlines().items() if at <= horizon and kind != "events"]
        if not due or due[0] == "orphans":
            self._give_up_orphans()
            return bool(due)
        name = due[0].removeprefix(_SUM)
        read, first = self._windows[name].read, self._sums[name].first
        alike = {
            n: s for n, s in self._sums.items() if (self._windows[n].read, s.first) == (read, first)
        }
        for number in range(first, min(trials.end, first + _CHUNK)):
            if self._closes_at(row := trials[number], read) > horizon:
                break
            totals = tuple([each[number][0] for each in alike.values()])
            updates.closed.append((number, Trial(*row), trials.note(number, row), totals))
        updates.metrics += alike
        for sums in alike.values():
            sums.trim(first + len(updates.closed))
        self._trim()
        return True

    def _trim(self) -> None:
        self.trials.trim(min(each.first for each in self._sums.values()))

    # Storing

    def mark_stored(self) -> None:
        self.is_stored = True
        for tape in self.tapes.values():
            tape.mark_stored()

    def take_change(self) -> JoinChange:
        return JoinChange(self.progress, {n: tape.take_change() for n, tape in self.tapes.items()})

    def merge(self, change: JoinChange) -> None:
        """Call `fit` first, with the windows that the change was taken under."""
        self.progress = change.progress
        for name, each in change.tapes.items():
            self.tapes[name].merge(each)
