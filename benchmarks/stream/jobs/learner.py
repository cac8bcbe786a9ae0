"""river's UCB as a stream job's state, for the peers.

The river object stays in memory, and only a few numbers go to the store with each reward. That is
several times faster than storing the object itself.
"""

from datetime import UTC, datetime

from river import bandit, stats

ARMS = ["a", "b", "c", "d", "e"]
_policies: dict[str, bandit.UCB] = {}


def new_state() -> dict:
    return {"step": 1, "arm": ARMS[0], "count": 0, "total": 0.0, "arms": {}}


def learn(name: str, state: dict, reward: float, per_step: int) -> dict | None:
    """Update the state, and return the next decision if the reward ends a step."""
    state["count"] += 1
    state["total"] += reward
    if state["count"] < per_step:
        return None
    policy = _policies.get(name) or _policies.setdefault(name, _restore(state))
    mean = state["total"] / state["count"]
    policy.update(state["arm"], mean)
    pulls, total = state["arms"].get(state["arm"], (0, 0.0))
    state["arms"][state["arm"]] = (pulls + 1, total + mean)
    state.update(step=state["step"] + 1, arm=policy.pull(ARMS), count=0, total=0.0)
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return {"experiment": name, "step": state["step"], "arm": state["arm"], "time": time}


def _restore(state: dict) -> bandit.UCB:
    policy = bandit.UCB(delta=1, reward_obj=stats.Mean(), seed=0)
    for arm, (pulls, total) in state["arms"].items():
        for _ in range(pulls):
            policy.update(arm, total / pulls)
    return policy
