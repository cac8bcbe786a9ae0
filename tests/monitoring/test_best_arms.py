import logging

import pytest

from stream_agent.engine.events import Outcome, StepDecision
from stream_agent.ingest.wire.output import Output
from stream_agent.worker.best_arms import LINES
from stream_agent.worker.notices import Notices


@pytest.fixture
def notices(caplog):
    caplog.set_level(logging.INFO)
    return Notices()


def publish(notices, name, bests, first_step=1):
    out = Output(0)
    for step, best in enumerate(bests, first_step):
        out.decisions.append(StepDecision(name, step, best, "waiting", best, 1, 0))
    notices.note(out)


def test_a_change_is_logged_at_once_and_a_flap_is_summed_up(notices, caplog):
    publish(notices, "e\nforged", "aab")
    assert caplog.messages == [r"The best arm of 'e\nforged' is now 'b', not 'a' (step 3)"]
    publish(notices, "e\nforged", "abcc", first_step=4)
    notices.flush()
    notices.flush()
    assert caplog.messages[1:] == [r"The best arm of 'e\nforged' is now 'c', after 3 more changes"]


def test_a_thousand_experiments_that_flap_take_a_few_lines(notices, caplog):
    for number in range(1000):
        publish(notices, f"shop.{number}", "ababa")
    notices.flush()
    assert len(caplog.messages) == 2 * LINES + 1
    assert caplog.messages[-1].endswith(f"changed {4 * (1000 - LINES)} times")


def test_a_setting_and_a_change_on_another_worker_are_not_logged(notices, caplog):
    publish(notices, "price", [{"price": 1}, {"price": 2}])
    publish(notices, "e", "a")
    publish(notices, "e", "b", first_step=50)
    notices.flush()
    assert caplog.messages == []


def test_rewards_for_arms_that_were_not_playing_get_advice_that_fits(notices, caplog):
    out = Output(0)
    out.counts.update({Outcome.UNPLAYED: 30, Outcome.ACCEPTED: 10})
    notices.note(out)
    notices.flush()
    (warning,) = caplog.messages
    assert warning.startswith("30 of 40 rewards named an arm that the agent was not playing")
