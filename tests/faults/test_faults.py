"""A short, seeded selection of the faults, and proof that the verdict can go against the worker."""

import random
import signal

import pytest

from tests.faults.rig import Rig
from tests.faults.run import AT_POINTS, run
from tests.faults.wrapper import BROKEN_ORDERS, HALF_COMMITTED

SEED = 5
SELECTION = [
    ("add_partitions",),
    ("kill",),
    ("cut_connections",),
    ("delay_commit",),
    ("kill_at", "before a snapshot's commit"),
    ("kill_at", "after the commit"),
    *random.Random(SEED).sample(AT_POINTS, 2),
    ("leave",),
    ("lose_leader",),
    ("recover_from_compacted_state",),
]


@pytest.mark.broker
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_no_fault_loses_or_doubles_a_reward_or_contradicts_a_decision(tmp_path):
    struck, verdict = run(tmp_path, lambda _: SELECTION, seed=SEED, rate=300)

    assert verdict.problems == []
    assert struck == SELECTION
    assert min(verdict.rewards, verdict.requests, verdict.commands, verdict.bad_records) > 0


@pytest.mark.parametrize("order", BROKEN_ORDERS)
def test_the_judge_catches_a_broken_commit_order(app, order):
    with Rig(app, workers=1, rate=300, seed=SEED, order=order) as rig:
        rig.set_trap(HALF_COMMITTED, signal.SIGKILL)
        rig.wait(rig.caught, "the kill")
        rig.add_worker()
        verdict = rig.verdict()

    assert verdict.problems
    if order == "output first":
        assert verdict.doubled > 0
        assert verdict.contradicted > 0
    else:
        assert verdict.lost > 0
