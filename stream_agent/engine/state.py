"""What an experiment remembers, as plain data. It is stored by position: add fields at the end.

`ExperimentState` is small, and is stored whole whenever any of it changes. What can grow large
lies beside it in an `Image`, and a `Change` holds only the parts of that which have changed.
"""

import numpy as np
from msgspec import Struct, field

from stream_agent.engine.events import StepDecision
from stream_agent.engine.host.learner import PolicyState
from stream_agent.engine.join.trials import Join, JoinChange
from stream_agent.engine.metrics.meters import Meters
from stream_agent.engine.one_arm.lag import Lag
from stream_agent.engine.one_arm.shares import Shares
from stream_agent.engine.orders.controls import Controls
from stream_agent.engine.own_arms import OwnArms
from stream_agent.engine.recent_ids import RecentIds
from stream_agent.engine.silence import Silence
from stream_agent.engine.split.pending import Pending
from stream_agent.engine.split.state import SplitState
from stream_agent.engine.steps import Step, StepsChange, Terms
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arm
from stream_agent.stats.arrays import Floats

_RECENT_REWARDS = 8
_RECENT_WEIGHTS = (1 - 1 / _RECENT_REWARDS) ** np.arange(299, -1, -1) / _RECENT_REWARDS
"""Of the last rewards, in the moving average. Any before these weigh less than its rounding."""


class ArmCounts(Struct, array_like=True, gc=False):
    """An arm's decisions, its accepted rewards, and their sum in the user's units."""

    decisions: int = 0
    rewards: int = 0
    total: float = 0.0
    recent: float | None = None
    """A moving average that shows an outage within a few rewards, whatever the policy."""
    offered: int = 0
    """With `new_arms`: when a request could last have had it."""

    def add(self, total: float, count: int = 1) -> None:
        self.rewards += count
        self.total += total
        if self.recent is None:
            self.recent = total / count if count else None
        elif count > 1:
            kept = (1 - 1 / _RECENT_REWARDS) ** count
            self.recent = kept * self.recent + (1 - kept) * total / count
        else:
            self.recent += (total - count * self.recent) / _RECENT_REWARDS

    def add_each(self, values: Floats, total: float) -> None:
        """The moving average becomes what adding them one by one would make it."""
        before = values[0] if self.recent is None else self.recent
        last = values[-len(_RECENT_WEIGHTS) :]
        self.recent = float(before + _RECENT_WEIGHTS[-len(last) :].dot(last - before))
        self.rewards += len(values)
        self.total += total


class EventCounts(Struct, array_like=True):
    """Counts since the experiment started or was reset. They include pinned steps."""

    rewards: int = 0
    total: float = 0.0
    late: int = 0
    duplicates: int = 0
    clipped: int = 0
    missing: int = 0
    evicted: int = 0
    reasons: dict[str, int] = {}
    discarded: int = 0
    unplayed: int = 0
    since: int | None = None
    """With split steps, the earliest reward's time. None if `rewards` came at unknown times."""
    terms: Terms = {}

    def note_time(self, time: int) -> None:
        """Call it before the reward of that time is counted."""
        if not self.rewards if self.since is None else time < self.since:
            self.since = time


class ExperimentState(Struct, array_like=True):
    name: str
    step: int = 0
    newest: StepDecision | None = None
    previous_arm: Arm | None = None
    active_at: int = 0
    rewarded_at: int | None = None
    retired: bool = False
    counts: EventCounts = field(default_factory=EventCounts)
    controls: Controls = field(default_factory=Controls)
    shares: Shares = field(default_factory=Shares)
    silence: Silence = field(default_factory=Silence)
    split: SplitState | None = None
    pending: Pending | None = None
    """These two only with split steps."""
    obeyed: int = 0
    """The number of the last standing order that it has seen."""
    lag: Lag | None = None
    """From the first late reward on, with `StepSpec.follows_lag`."""
    meters: Meters | None = None


class Image(Struct, array_like=True):
    """A whole experiment at rest."""

    state: ExperimentState
    policy: PolicyState = field(default_factory=PolicyState)
    arms: dict[str, ArmCounts] = {}
    steps: list[Step] = []
    answered: dict[str, bytes] = {}
    ids: RecentIds = field(default_factory=RecentIds)
    unheard: list[Step] = []
    own_arms: OwnArms = field(default_factory=OwnArms)
    join: Join | None = None


class Change(Struct, array_like=True):
    """What has happened to an experiment since its last image or change was taken.

    It holds results and not events, so merging it in depends on no rule and on no policy.
    """

    state: ExperimentState
    """Without `split` and its `logs` unless they have changed, or `newest` if a step has it."""
    policy: PolicyState
    arms: dict[str, ArmCounts]
    steps: StepsChange
    ids: bytes
    rng: Rng | None = None
    """In place of `state.split`, when steps have passed without a trial."""
    join: JoinChange | None = None
    restated: bytes | None = None
    """All else of the experiment anew, where a whole image would repeat its open trials."""
