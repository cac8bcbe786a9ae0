"""Arms that suffer from their traffic. A request that is refused fails, and pays nothing."""

from abc import ABC, abstractmethod

import numpy as np

from benchmarks.gauntlet.players import Floats, Ints


class Limit(ABC):
    """Times are in steps, and rates in requests a step."""

    @abstractmethod
    def serve(self, now: float, counts: Ints, levels: Floats) -> Ints:
        """How many of each arm's requests are served."""


class Window(Limit):
    """A quota that is renewed whole every `steps` steps."""

    def __init__(self, rates: Floats, steps: int) -> None:
        self.quotas, self.steps = np.ceil(rates * steps).astype(int), steps
        self.window, self.left = -1.0, self.quotas

    def serve(self, now: float, counts: Ints, levels: Floats) -> Ints:
        if now // self.steps != self.window:
            self.window, self.left = now // self.steps, self.quotas
        served = np.minimum(counts, self.left)
        self.left = self.left - served
        return served


class Bucket(Limit):
    """A token bucket that holds `steps` steps' worth, and at least two tokens."""

    def __init__(self, rates: Floats, steps: int) -> None:
        self.rates, self.size = rates, np.maximum(rates * steps, 2)
        self.tokens, self.filled_at = self.size, 0.0

    def serve(self, now: float, counts: Ints, levels: Floats) -> Ints:
        tokens = np.minimum(self.size, self.tokens + self.rates * (now - self.filled_at))
        served = np.minimum(counts, tokens.astype(int))
        self.tokens, self.filled_at = tokens - served, now
        return served


class ColdStart(Limit):
    """An arm that was at 0 returns able to serve `rate`, and each request served adds `growth`."""

    def __init__(self, arms: int, rate: float, growth: float) -> None:
        self.rate, self.growth = rate, growth
        self.capacities, self.used, self.step = np.full(arms, 1e12), np.zeros(arms, int), -1

    def serve(self, now: float, counts: Ints, levels: Floats) -> Ints:
        if int(now) != self.step:
            self.step, self.used = int(now), np.zeros_like(self.used)
        served = np.minimum(counts, (self.capacities.astype(int) - self.used).clip(0))
        self.used += served
        self.capacities = np.where(levels > 0, self.capacities + self.growth * served, self.rate)
        return served


def best_under_quotas(levels: Floats, shares: Floats) -> Floats:
    """The most that each step can earn, if an arm can serve only its share of the traffic."""
    order = np.argsort(-levels, axis=1)
    given = np.diff(shares[order].cumsum(1).clip(max=1), prepend=0)
    return (given * np.take_along_axis(levels, order, 1)).sum(1)


def best_under_slopes(levels: Floats, slopes: Floats) -> Floats:
    """The same, if an arm pays level × (1 − slope × share). One more request earns alike on all."""
    levels = np.maximum(levels, 1e-9)
    high = levels.max(1, keepdims=True)
    low = -high
    for _ in range(60):
        margin = (low + high) / 2
        shares = ((1 - margin / levels) / (2 * slopes)).clip(0, 1)
        is_over = shares.sum(1, keepdims=True) > 1
        low, high = np.where(is_over, margin, low), np.where(is_over, high, margin)
    return (shares * levels * (1 - slopes * shares)).sum(1)
