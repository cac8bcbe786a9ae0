"""The result of `simulate` or `replay`."""

from msgspec import field

from stream_agent.engine.spec import RewardSpec
from stream_agent.offline.findings import Findings
from stream_agent.offline.simulate.runner import Playthrough
from stream_agent.offline.simulate.scenarios.base import Environment, Series


class Comparison(Findings, frozen=True, kw_only=True):
    """Several policies in one world. Of several seeds, `world` and `runs` are the first one's."""

    reward: RewardSpec
    world: Environment
    runs: list[Playthrough]
    row_name: str = "step"
    regret: dict[str, Series] = field(default_factory=dict)
    """By policy: pseudo-regret so far, with a row a seed and a column a checkpoint."""
    gain: dict[str, Series]
    """Likewise, how much better than the best fixed arm it has really done."""
