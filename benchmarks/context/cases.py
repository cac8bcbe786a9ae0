"""Tables of requests, with every arm's reward in each: made up from a seed, or read from a file."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_agent.policies.spaces import Arms, Context

_VALUES = {"country": 30, "card": 6, "tenant": 12, "channel": 20}
_DEVIATIONS = {"country": 0.5, "card": 0.4, "tenant": 0.2, "channel": 0.0}
_REQUESTS, _ARMS = 40_000, ("a", "b", "c", "d")


class Case(NamedTuple):
    """A policy sees `rewards`, scaled to [0, 1], and is scored by `means`, in the table's units."""

    space: Arms
    contexts: list[Context]
    rewards: np.ndarray
    means: np.ndarray


def zipf(rng: np.random.Generator, values: int, size: int) -> np.ndarray:
    weights = 1 / np.arange(1, values + 1)
    return rng.choice(values, size, p=weights / weights.sum())


def segments(seed: int, incidents: int = 0, interaction: float = 0.0) -> Case:
    """Four categories with Zipf frequencies, whose values shift each arm's log-odds."""
    rng = np.random.default_rng([seed, 12])
    codes = {name: zipf(rng, count, _REQUESTS) for name, count in _VALUES.items()}
    logits = np.full((_REQUESTS, len(_ARMS)), 1.6)
    for name, count in _VALUES.items():
        own = rng.normal(0, _DEVIATIONS[name], (count, len(_ARMS)))
        logits += (own + rng.normal(0, 0.4, (count, 1)))[codes[name]]
    pairs = rng.normal(0, 1, (_VALUES["card"], _VALUES["tenant"], len(_ARMS)))
    means = 1 / (1 + np.exp(-logits - interaction * pairs[codes["card"], codes["tenant"]]))
    luck = rng.random(means.shape)
    for start in rng.integers(0, _REQUESTS - 3000, incidents):
        hit = codes[rng.choice(list(_VALUES))][start : start + 3000] == rng.integers(3)
        means[start : start + 3000, rng.integers(len(_ARMS))][hit] = 0.05
    rows = zip(*(column.astype(str).tolist() for column in codes.values()), strict=True)
    contexts = [dict(zip(_VALUES, row, strict=True)) for row in rows]
    space = Arms(_ARMS, tuple((name, "category") for name in _VALUES))
    return Case(space, contexts, (luck < means).astype(float), means)


def digits(seed: int) -> Case:
    """scikit-learn's digits, shuffled and shown once each. The arm of the right class pays 1."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng([seed, 12]).permutation(len(labels))
    names = [f"p{number}" for number in range(pixels.shape[1])]
    contexts = [dict(zip(names, row, strict=True)) for row in (pixels[order] / 16).tolist()]
    space = Arms(tuple("0123456789"), tuple((name, "number") for name in names))
    return Case(space, contexts, np.eye(10)[labels[order]], np.eye(10)[labels[order]])


def table(path: Path, features: dict[str, str], arms: tuple[str, ...]) -> Case:
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    contexts = [
        {
            name: float(row[name]) if kind == "number" else row[name]
            for name, kind in features.items()
        }
        for row in rows
    ]
    means = np.array([[float(row[arm]) for arm in arms] for row in rows])
    rewards = (means - means.min()) / np.ptp(means)
    return Case(Arms(arms, tuple(features.items())), contexts, rewards, means)


def build(name: str, seed: int, data: Path | None) -> Case:
    match name:
        case "segments":
            return segments(seed)
        case "incidents":
            return segments(seed, incidents=12)
        case "interaction":
            return segments(seed, interaction=0.8)
        case "digits":
            return digits(seed)
        case "mmlu_routing":
            features = {"subject": "category", "characters": "number"}
            return table(data / "mmlu_routing.csv", features, ("small", "large"))
        case "flights_by_carrier":
            features = {"carrier": "category", "part": "category"}
            return table(data / "flights_by_carrier.csv", features, ("EWR", "JFK", "LGA"))
    raise ValueError(f"there is no case {name!r}")
