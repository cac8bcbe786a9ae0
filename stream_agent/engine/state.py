"""Everything that an experiment remembers, as plain data that a snapshot can hold."""

from msgspec import Struct, field

from stream_agent.engine.controls import Controls
from stream_agent.engine.events import Decision
from stream_agent.engine.recent_ids import RecentIds
from stream_agent.engine.shares import Shares
from stream_agent.engine.silence import Silence
from stream_agent.engine.spec import Spec
from stream_agent.engine.steps import Step
from stream_agent.policies.spaces import Arm

_RECENT_REWARDS = 8


class ArmTally(Struct, array_like=True, gc=False):
    """An arm's decisions, its accepted rewards, and their sum in the user's units."""

    decisions: int = 0
    rewards: int = 0
    total: float = 0.0
    recent: float | None = None
    """A moving average that shows an outage within a few rewards, whatever the policy."""

    def add(self, reward: float) -> None:
        self.rewards += 1
        self.total += reward
        recent = self.recent
        self.recent = reward if recent is None else recent + (reward - recent) / _RECENT_REWARDS


class Tally(Struct):
    """Counts since the experiment started or was reset. They include pinned steps."""

    rewards: int = 0
    total: float = 0.0
    late: int = 0
    duplicates: int = 0
    clipped: int = 0
    missing: int = 0
    evicted: int = 0
    reasons: dict[str, int] = {}
    arms: dict[str, ArmTally] = {}


class ExperimentState(Struct):
    """An experiment at rest. `policy` is the policy's own snapshot."""

    name: str
    spec: Spec
    step: int = 0
    policy: bytes | None = None
    newest: Decision | None = None
    previous_arm: Arm | None = None
    open_steps: list[Step] = []
    answered: list[Decision] = []
    active_at: int = 0
    rewarded_at: int | None = None
    ids: RecentIds = field(default_factory=RecentIds)
    tally: Tally = field(default_factory=Tally)
    controls: Controls = field(default_factory=Controls)
    shares: Shares = field(default_factory=Shares)
    silence: Silence = field(default_factory=Silence)
