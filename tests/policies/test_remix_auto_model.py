"""The slot model against textbook least squares, and the slots' bookkeeping."""

import numpy as np
import pytest

from stream_agent.policies.remix_auto.slot_model import SlotModel
from stream_agent.policies.remix_auto.slots import Slots


def filled(counts, reward):
    """Slots whose tickets are 0, 1, ..., with counts[slot][arm] rewards in each cell."""
    slots = Slots(len(counts[0]))
    for slot, row in enumerate(counts):
        slots.open(slot)
        for arm, count in enumerate(row):
            for _ in range(count):
                slots.add(slot, arm, reward(slot, arm))
    return slots


@pytest.mark.parametrize("memory", [0.0, 7.0])
def test_paired_fit_is_generalised_least_squares(memory):
    rng = np.random.default_rng(0)
    slots = filled([[40, 3, 0], [25, 9, 4], [0, 12, 6], [60, 0, 2]], lambda *_: rng.random())
    model = SlotModel(slots, memory)
    counts, sums = slots.table()
    slot, arm = counts.nonzero()
    n, lengths = counts[slot, arm], counts.sum(1)[slot]
    errors = np.diag(model.noise[arm] * (1 / n + memory / lengths))
    precision = np.linalg.inv(errors + (slot[:, None] == slot) / 4)
    design = np.eye(3)[arm]
    covariance = np.linalg.inv(design.T @ precision @ design)
    means = covariance @ design.T @ precision @ (sums[slot, arm] / n / slots.spread)
    assert model.means == pytest.approx(means, abs=1e-6)
    for rival in 1, 2:
        variance = covariance[0, 0] + covariance[rival, rival] - 2 * covariance[0, rival]
        assert model.variances[0] + model.variances[rival] == pytest.approx(variance, rel=1e-5)


def test_own_luck_counts_as_memory_and_common_luck_does_not():
    rng = np.random.default_rng(0)
    luck = rng.normal(0, 0.05, (30, 4))

    def memory(shock):
        slots = filled([[50] * 4] * 30, lambda *at: 0.5 + shock(*at) + rng.uniform(-0.2, 0.2))
        return SlotModel(slots, 0.0).memory(slot_doubt=0, block_doubt=2)

    # κ = L · Var(luck) / v
    expected = 200 * 0.05**2 / (0.05**2 + 0.4**2 / 12)
    assert memory(lambda slot, arm: luck[slot, arm]) == pytest.approx(expected, rel=0.3)
    assert memory(lambda slot, arm: luck[slot, 0]) < 1


def test_joining_slots_keeps_the_gap_and_takes_late_rewards():
    slots = filled([[90, 10], [10, 90], [50, 50]], lambda slot, arm: 0.3 * slot + 0.1 * (1 - arm))
    slots.compact(np.array([0.0, 0.3, 0.6]))
    counts, sums = slots.table()
    assert np.subtract(*(sums / counts).T) == pytest.approx([0.1, 0.1])
    slots.add(1, 0, 0.5)
    assert slots.table()[0].tolist() == [[101, 100], [50, 50]]


def test_years_of_constant_rewards_still_fit():
    saved = filled([[1000, 1]] * 8, lambda slot, arm: 1.0 - arm).save()
    saved.cells = (np.frombuffer(saved.cells, "<f8") * 10**8).astype("<f8").tobytes()
    for totals in saved.totals:
        for name in totals.__struct_fields__:
            setattr(totals, name, getattr(totals, name) * 10**8)
    model = SlotModel(Slots.restore(saved), 0.0)
    assert model.means[0] - model.means[1] == pytest.approx(1, abs=1e-3)
    assert (model.variances > 0).all()
