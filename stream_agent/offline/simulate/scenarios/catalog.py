"""Every built-in scenario, by name."""

from stream_agent.errors import UserError
from stream_agent.offline.simulate.scenarios import arms, curves, incidents
from stream_agent.offline.simulate.scenarios.base import Scenario

SCENARIOS: dict[str, Scenario] = arms.SCENARIOS | incidents.SCENARIOS | curves.SCENARIOS


def scenario_named(name: str) -> Scenario:
    """Raises UserError if there is none."""
    if name not in SCENARIOS:
        raise UserError(f"no scenario is named {name!r}; there are {', '.join(SCENARIOS)}")
    return SCENARIOS[name]
