"""What the journal and the state topic hold, from format 2 on. docs/state.md has an outline.

A partition's state is a set of named *items*: its experiments, its senders and its standing orders.
An update of an item is either all of it or a change to it. The journal has each commit's updates.
The state topic has each item's newest snapshot, with patches that hold the changes since.
"""

from typing import NamedTuple

from msgspec import Raw, Struct

from stream_agent.engine.experiment import Experiment
from stream_agent.engine.kinds import reopened
from stream_agent.engine.state import Image
from stream_agent.store.stored_spec import StoredSpec, open_spec, store_spec

CHECKPOINT, SENDERS, ORDERS = "checkpoint", "senders", "orders"
EXPERIMENT = "experiment "
"""The start of an experiment's name as an item."""
PATCH = "patch "
"""A patch's name goes on with its number from 0, a space, and its item's name."""


class Position(NamedTuple):
    """Where the reading of an input partition goes on."""

    offset: int
    taken: int = 0
    """How many records of the forwarded bundle at `offset` have been applied already."""
    topic_id: bytes | None = None
    """Tells the topic from one that is made anew under its name."""
    within: int = 0
    """How many rewards of the next record, which is a pack, have been applied already."""

    def is_before(self, other: "Position") -> bool:
        return (self.offset, self.taken, self.within) < (other.offset, other.taken, other.within)


class Update(Struct, frozen=True, array_like=True, gc=False):
    item: str
    is_whole: bool
    body: Raw


class JournalEntry(Struct, frozen=True):
    """One transaction in the journal, under its sequence number as its name."""

    sequence: int
    now: int
    updates: list[Update] | None
    """None if the state topic got them all in the same transaction."""
    positions: list[tuple[str, int, Position]]


class Snapshot(Struct, frozen=True):
    """An item as the entry `sequence` left it."""

    sequence: int
    body: Raw


class Patch(Struct, frozen=True):
    """An item's changes, from its snapshot or its last patch up to the entry `sequence`."""

    sequence: int
    changes: list[Raw]


class Checkpoint(Struct, frozen=True):
    """Written with entry `sequence`, when the state topic had `snapshots` and `patches`.

    They hold all that came before entry `replay_sequence`, which is at `replay_offset` or after.
    """

    sequence: int
    snapshots: int
    replay_sequence: int
    replay_offset: int
    patches: int = 0


class StoredExperiment(Struct, frozen=True, array_like=True, tag=0):
    """The body of an experiment's snapshot. That of an expired one is only its last step."""

    spec: StoredSpec
    image: Image

    @classmethod
    def of(cls, experiment: Experiment, *, with_join: bool = True) -> "StoredExperiment":
        """It shares its parts with the experiment, whose next change starts from here."""
        image = experiment.take_image(with_join=with_join)
        return cls(store_spec(experiment.spec, experiment.learner.version), image)

    @property
    def name(self) -> str:
        return self.image.state.name

    def open(self, what: str) -> Experiment:
        """Raises Unreadable."""
        return reopened(open_spec(self.spec, what), self.image, self.spec.policy_version)
