"""The harness must find a worker whose commit is not atomic."""

import signal

import pytest

from tests.faults.judge import Judge
from tests.faults.rig import Rig
from tests.faults.wrapper import BROKEN_ORDERS, HALF_COMMITTED


@pytest.mark.parametrize("order", BROKEN_ORDERS)
def test_the_judge_catches_a_broken_commit_order(app, order):
    with Rig(app, workers=1, rate=300, seed=5, order=order) as rig:
        rig.set_trap(HALF_COMMITTED, signal.SIGKILL)
        rig.wait(rig.caught, "the kill")
        rig.add_worker()
        verdict = Judge(rig.evidence()).verdict()

    assert verdict.problems
    if order == "output first":
        assert verdict.doubled > 0
        assert verdict.contradicted > 0
    else:
        assert verdict.lost > 0
