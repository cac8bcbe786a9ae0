"""Workers of the latest release and of the present code share a group, under traffic."""

import signal

from tests.faults.judge import Judge
from tests.faults.rig import Rig


def test_a_rolling_restart_from_the_release_loses_nothing(app):
    with Rig(app, workers=3, rate=200, seed=1, released=True) as rig:
        rig.upgrade([signal.SIGTERM] * 3)
        rig.wait_for_progress()
        verdict = Judge(rig.evidence()).verdict()

    assert verdict.problems == []
    assert min(verdict.rewards, verdict.requests, verdict.commands, verdict.bad_records) > 0
