"""Reads what the first release stored. The first commit after that writes it all anew.

Its journal holds events and the arms that were published, so its tail has to be applied again.
Where a policy now chooses otherwise, the published arm is imposed on it.
"""

from contextlib import suppress

from msgspec import Raw, Struct, msgpack

from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import (
    Effects,
    Event,
    Order,
    Rejected,
    Request,
    Reward,
    StepDecision,
)
from stream_agent.engine.host.learner import PolicyState
from stream_agent.engine.one_arm.experiment import OneArmExperiment
from stream_agent.engine.one_arm.shares import Shares
from stream_agent.engine.orders.controls import Controls
from stream_agent.engine.recent_ids import RecentIds
from stream_agent.engine.roster import Roster
from stream_agent.engine.silence import Silence
from stream_agent.engine.state import ArmCounts, EventCounts, ExperimentState, Image
from stream_agent.engine.steps import Step, pack_decision
from stream_agent.policies.spaces import Arm
from stream_agent.store import parts
from stream_agent.store.envelope import unseal
from stream_agent.store.stored_spec import StoredSpec, open_spec
from stream_agent.store.values import JournalEntry, Position, StoredExperiment

_SPECS = "specs"


class _Tick(Event, frozen=True, tag=3):
    watermark: int


class _Started(Event, frozen=True, tag=4):
    pass


class _Expire(Event, frozen=True, tag=5):
    pass


_Event = Reward | Request | Order | _Tick | _Started | _Expire


class _Entry(Struct):
    sequence: int
    now: int
    events: list[_Event]
    published: list[tuple[str, int, Arm]]
    positions: list[tuple[str, int, int]]


class _OldCounts(Struct):
    rewards: int
    total: float
    late: int
    duplicates: int
    clipped: int
    missing: int
    evicted: int
    reasons: dict[str, int]
    arms: dict[str, ArmCounts]


class OldExperiment(Struct):
    """An experiment as format 1 has it, in a snapshot or an export."""

    name: str
    spec: Raw
    step: int
    policy: bytes | None
    newest: StepDecision | None
    previous_arm: Arm | None
    open_steps: list[Step]
    answered: list[StepDecision]
    active_at: int
    rewarded_at: int | None
    ids: RecentIds
    tally: _OldCounts
    controls: Controls
    shares: Shares
    silence: tuple[int, int, int]

    def upgraded(self) -> StoredExperiment:
        t = self.tally
        heard = min(t.rewards, 100) if self.silence[0] else 0
        state = ExperimentState(
            self.name,
            self.step,
            self.newest,
            self.previous_arm,
            self.active_at,
            self.rewarded_at,
            counts=EventCounts(
                t.rewards, t.total, t.late, t.duplicates, t.clipped, t.missing, t.evicted, t.reasons
            ),
            controls=self.controls,
            shares=self.shares,
            silence=Silence(*self.silence[:2], heard, heard * t.missing / max(1, t.rewards)),
        )
        answered = {str(each.request_id): pack_decision(each) for each in self.answered}
        image = Image(state, PolicyState(self.policy), t.arms, self.open_steps, answered, self.ids)
        return StoredExperiment(_stored_spec(self.spec), image)


class _OldSnapshot(Struct):
    sequence: int
    state: OldExperiment | None
    last_step: int


class _Specs(Struct):
    specs: dict[str, Raw]


def _stored_spec(table: Raw) -> StoredSpec:
    keys = msgpack.decode(table)
    policy = keys["policy"] or ("remix-auto" if keys["arms"] else "hct-auto")
    return StoredSpec(policy, 1, bytes(table))


class Format1:
    """Fills a roster. It takes the stored configuration out of `state`."""

    def __init__(self, roster: Roster, state: dict[bytes, bytes], where: str) -> None:
        what = f"the stored configuration of {where}"
        sealed = parts.take(_SPECS, state, what)
        tables = unseal(sealed, _Specs, what).specs.items()
        roster.catalog = Catalog({name: open_spec(_stored_spec(t), what) for name, t in tables})
        self._roster = roster
        self._obsolete = [key for key, _ in parts.split(_SPECS, sealed)]
        self._stamps: dict[str, int] = {}
        self._published: dict[str, int] = {}

    def load(self, name: str, sealed: bytes, what: str) -> int:
        """Take in a snapshot, and return the number of the last entry that it holds."""
        snapshot = unseal(sealed, _OldSnapshot, what)
        if snapshot.state is None:
            self._roster.put_expired(name, snapshot.last_step)
        else:
            experiment = snapshot.state.upgraded().open(what)
            experiment.state.retired = self._roster.catalog.spec_for(name) is None
            self._roster.put(experiment)
        self._stamps[name] = snapshot.sequence
        return snapshot.sequence

    def replay(self, sealed: bytes, expected: int, what: str) -> JournalEntry:
        """Apply the entry if it is the `expected` one, and return the rest of what it says."""
        entry = unseal(sealed, _Entry, what)
        if entry.sequence == expected:
            arms = {(name, step): arm for name, step, arm in entry.published}
            self._published |= {name: step for name, step, _ in entry.published}
            for event in entry.events:
                if self._stamps.get(event.experiment, 0) < entry.sequence:
                    self._apply(event, entry.now, arms)
        positions = [(topic, number, Position(offset)) for topic, number, offset in entry.positions]
        return JournalEntry(entry.sequence, entry.now, [], positions)

    def finish(self, now: int) -> list[bytes]:
        """See that no step number can be used again, and return the keys that are now obsolete."""
        for name, step in self._published.items():
            if (experiment := self._roster.find(name)) and experiment.state.step < step:
                experiment.skip_past(step, now)
        return self._obsolete

    def _apply(self, event: _Event, now: int, published: dict[tuple[str, int], Arm]) -> None:
        roster, name, out = self._roster, event.experiment, Effects(now)
        with suppress(Rejected):
            match event:
                case _Started():
                    roster.start(name, out)
                case _Expire():
                    roster.expire(name, out)
                case _Tick():
                    roster.active[name].tick(now, event.watermark, out)
                    roster.active[name].judge_unheard(out)
                case _:
                    roster.accept(event, out)
        experiment = roster.active.get(name)
        if out.decisions and isinstance(experiment, OneArmExperiment):
            made = out.decisions[-1]
            if (arm := published.get((name, made.step), made.arm)) != made.arm:
                experiment.overrule(arm)
