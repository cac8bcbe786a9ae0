"""Rebuilds a partition's ledger from its snapshots and its journal's tail, with no output."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects, Event, Rejected, Request, Reward, Tick
from stream_agent.engine.roster import Roster
from stream_agent.errors import StateError
from stream_agent.store import stored
from stream_agent.store.envelope import damaged, sealed_size, unseal
from stream_agent.store.ledger import Ledger
from stream_agent.store.stored import Checkpoint, Entry, Snapshot, Specs


class Restorer:
    """Call `load`, then `replay` for each journal record from `replay_offset` on, then `finish`.

    Each raises StateError rather than go on from state that is damaged, incomplete or too new.
    """

    def __init__(self, where: str, capacity: int) -> None:
        self._where = where
        self._ledger = Ledger(Roster(Catalog({}), capacity))
        self._checkpoint: Checkpoint | None = None
        self._stamps: dict[str, int] = {}
        self._parts: list[tuple[int, bytes]] = []

    @property
    def replay_offset(self) -> int:
        return self._ledger.replay_offset

    def load(self, state: Mapping[bytes, bytes]) -> Iterator[None]:
        """Take the newest value of each key in the state topic. Yields after each experiment."""
        if not state:
            return
        ledger = self._ledger
        what = f"the checkpoint of {self._where}"
        checkpoint = unseal(stored.join(stored.CHECKPOINT, state, what), Checkpoint, what)
        self._checkpoint = checkpoint
        ledger.sequence = checkpoint.replay_sequence - 1
        ledger.offset = ledger.replay_offset = checkpoint.replay_offset

        what = f"the stored configuration of {self._where}"
        specs = unseal(self._read(stored.SPECS, state, what), Specs, what).specs
        ledger.stored_catalog = ledger.roster.catalog = Catalog(specs)
        for key in stored.names_in(state):
            if key.startswith(stored.EXPERIMENT):
                self._load_experiment(key, state)
                yield
        if len(self._stamps) != checkpoint.snapshots:
            fault = f"it has {len(self._stamps)} snapshots, not {checkpoint.snapshots}"
            raise damaged(f"the state of {self._where}", fault)
        ledger.expired_at = dict(sorted(ledger.expired_at.items(), key=lambda item: item[1]))

    def replay(self, offset: int, value: bytes) -> None:
        what = f"the journal of {self._where}"
        if self._checkpoint is None:
            raise damaged(f"the state of {self._where}", "it is empty, but the journal is not")
        self._parts.append((offset, value))
        start, first = self._parts[0]
        if len(self._parts) < stored.part_count(sealed_size(first, what)):
            return
        entry = unseal(b"".join(part for _, part in self._parts), Entry, what)
        self._parts = []
        if entry.sequence < self._checkpoint.replay_sequence:
            return
        if entry.sequence != self._ledger.sequence + 1:
            raise damaged(what, f"entry {self._ledger.sequence + 1} is missing")
        self._apply(entry)
        self._ledger.offset = start

    def finish(self) -> Ledger:
        ledger = self._ledger
        if self._parts or (self._checkpoint and ledger.sequence < self._checkpoint.sequence):
            raise damaged(
                f"the journal of {self._where}", f"entry {ledger.sequence + 1} is missing"
            )
        return ledger

    def _read(self, name: str, state: Mapping[bytes, bytes], what: str) -> bytes:
        sealed = stored.join(name, state, what)
        self._ledger.stored[name] = stored.part_count(len(sealed))
        return sealed

    def _load_experiment(self, key: str, state: Mapping[bytes, bytes]) -> None:
        name, ledger = key.removeprefix(stored.EXPERIMENT), self._ledger
        what = f"the snapshot of {name!r} in {self._where}"
        snapshot = unseal(self._read(key, state, what), Snapshot, what)
        self._stamps[name] = snapshot.sequence
        if snapshot.state is None:
            ledger.roster.expired[name] = snapshot.last_step
            ledger.expired_at[name] = snapshot.sequence
            return
        try:
            ledger.roster.add(snapshot.state)
        except ValueError as error:
            raise StateError(f"{what} cannot be opened: {error}. Nothing was overwritten") from None

    def _apply(self, entry: Entry) -> None:
        """Apply an entry's events to the experiments whose snapshots do not hold them yet.

        Another release may choose differently from the one that wrote the entry. What was
        published stands: such a step is kept from the policy, so that no arm gets another's reward.
        """
        ledger, roster = self._ledger, self._ledger.roster
        events = [e for e in entry.events if self._stamps.get(e.experiment, 0) < entry.sequence]
        names = {event.experiment: None for event in events}
        ledger.now = entry.now
        ledger.touch(names)
        published = {(name, step): arm for name, step, arm in entry.published if name in names}
        out = Effects()
        for event in events:
            if event.experiment in ledger.diverged:
                self._salvage(event, entry.now)
                continue
            try:
                roster.apply(event, entry.now, out)
            except Rejected:
                continue
            for decision in out.decisions:
                arm = published.pop((decision.experiment, decision.step), None)
                if arm is None:
                    ledger.diverged[decision.experiment] = decision.step
                elif arm != decision.arm:
                    roster.active[decision.experiment].overrule(decision.step, arm)
            out.decisions.clear()
        for name, step in published:
            ledger.diverged[name] = max(step, ledger.diverged.get(name, 0))
        ledger.sequence = entry.sequence
        ledger.positions = {(topic, number): offset for topic, number, offset in entry.positions}

    def _salvage(self, event: Event, now: int) -> None:
        """With its steps in doubt, an experiment still obeys commands, and counts rewards late."""
        if isinstance(event, Reward):
            event = replace(event, step=0)
        if not isinstance(event, Request | Tick):
            with suppress(Rejected):
                self._ledger.roster.apply(event, now, Effects())
