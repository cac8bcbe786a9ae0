"""The ranking that a split decision publishes, from the policy's standings and the controls."""

import math
from collections.abc import Container, Mapping, Sequence
from statistics import fmean

from msgspec import json
from msgspec.structs import replace

from stream_agent.engine.spec import Spec
from stream_agent.engine.split import allocation
from stream_agent.policies.weights import Split, Standing
from stream_agent.protocol.ranking import Rank, Ranking

_PAUSED = Rank(0.0, 0.0, most=0.0)
_LAST_RESORT = 1e-6
_encode = json.Encoder().encode
_decode = json.Decoder(Ranking).decode


def check_standings(proposal: Split, arms: Sequence[str]) -> None:
    """Raises an exception, which sets the policy aside."""
    given = [proposal.standings[arm] for arm in arms] if proposal.standings else []
    for each in (*given, *filter(None, [proposal.newcomer])):
        if not (math.isfinite(each.score) and 0 <= each.doubt < math.inf):
            raise ValueError(f"{each!r} needs a finite score, and a finite doubt of at least 0")


def published_ranking(
    spec: Spec,
    proposal: Split,
    weights: Mapping[str, float],
    rollout: float,
    pinned: str | None,
    capped: Container[str | None] = (),
) -> bytes:
    """As JSON, which is how it is stored and sent. A `capped` arm takes no other's traffic."""
    arms, guard = list(proposal.weights), spec.guard
    standings = proposal.standings or {a: Standing(w, 0.0) for a, w in proposal.weights.items()}
    top = max(standings[arm].score for arm in arms)
    baseline = allocation.scaled(spec.baseline_weights, arms) if rollout < 1 else {}
    ranks = dict.fromkeys(spec.arms or (), _PAUSED)
    for arm in arms:
        standing, weight = standings[arm], weights.get(arm, 0.0)
        is_down = bool(standing.down) and arm != pinned
        rank = Rank(_short(standing.score - top), _short(standing.doubt), is_down)
        if baseline:
            fixed = (1 - rollout) * baseline[arm]
            if not pinned:  # The guards may have moved some of the baseline's traffic.
                fixed = min(fixed, weight) if rollout else weight
            rank = replace(rank, fixed=fixed)
        if guard.bounds_shares:
            rank = replace(rank, most=max(guard.shares(arm)[1], weight))
        if arm in capped and rank.most:
            rank = replace(rank, most=max(weight, _LAST_RESORT))
        ranks[arm] = rank
    if not spec.new_arms:
        return _encode(Ranking(ranks))
    new = proposal.newcomer or _typical([standings[arm] for arm in arms])
    most = guard.shares("")[1]
    weight = 0.0 if pinned else min(most, rollout / (len(arms) + 1))
    newcomer = Rank(_short(new.score - top), _short(new.doubt), most=most, weight=weight)
    return _encode(Ranking(ranks, newcomer))


def chances_among(
    packed: bytes | None,
    eligible: Sequence[str],
    proposed: Mapping[str, float],
    weights: Mapping[str, float],
) -> tuple[Mapping[str, float], Mapping[str, float]]:
    """What these arms would get under the policy's own weights, and under those published."""
    own = played = None
    if packed:
        ranking = _decode(packed)
        own = played = ranking.chances(weights, ranking.playable(eligible))
        if proposed is not weights:
            ranking = Ranking({arm: replace(r, fixed=0.0) for arm, r in ranking.arms.items()})
            own = ranking.chances(proposed, ranking.playable(eligible))
    scaled = allocation.scaled
    return own or scaled(proposed, eligible), played or scaled(weights, eligible)


def _typical(standings: Sequence[Standing]) -> Standing:
    """One more arm like these could lie anywhere among them."""
    up = [each for each in standings if not each.down] or standings
    mean = fmean(each.score for each in up)
    return Standing(mean, math.sqrt(fmean((e.score - mean) ** 2 + e.doubt**2 for e in up)))


def _short(number: float) -> float:
    return float(f"{number:.3g}")
