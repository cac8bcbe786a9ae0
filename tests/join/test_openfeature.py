import pytest
from openfeature import api
from openfeature.evaluation_context import EvaluationContext
from openfeature.track import TrackingEventDetails

from stream_agent.client.openfeature import StreamAgentProvider
from stream_agent.embedded import Agent
from tests.embedded.support import Clock

TABLES = {
    "page": {"arms": ["a", "b"], "maximize": "revenue", "metrics": {"revenue": {"window": "1h"}}},
    "banner": {"arms": ["true", "false"]},
    "price": {"parameters": {"price": {"min": 5, "max": 40}}},
}


@pytest.fixture
def flags():
    with Agent({"experiments": TABLES}, clock=(clock := Clock())) as agent:
        api.set_provider_and_wait(StreamAgentProvider(agent, {"page": ["revenue"]}), "shop")
        yield api.get_client("shop"), agent, clock
        api.clear_providers()


def test_an_evaluation_exposes_and_an_event_is_tracked_once(flags):
    client, agent, clock = flags
    ann = EvaluationContext("ann")
    page = client.get_string_details("page", "a", ann)
    for _ in range(2):
        client.track("revenue", ann, TrackingEventDetails(49.5, {"id": "order-1"}))
    client.track("unrelated", ann)
    clock.now += 7200

    assert agent.summary("page")["arms"][page.value]["mean_reward"] == 49.5
    assert agent.health().rewards_rejected == 0
    kept = {"keep": page.flag_metadata["token"]}
    others = (EvaluationContext(str(user), kept) for user in range(20))
    assert {client.get_string_value("page", "a", each) for each in others} == {page.value}


def test_a_flag_has_the_type_of_its_default_or_is_an_error_that_exposes_nobody(flags):
    client, agent, _ = flags
    users = [EvaluationContext(str(user)) for user in range(20)]

    assert {client.get_boolean_value("banner", False, user) for user in users} == {True, False}
    assert 5 <= client.get_float_value("price", 0.0) <= 40
    assert client.get_object_value("price", {}).keys() == {"price"}
    assert client.get_integer_details("page", 3, users[0]).error_code == "TYPE_MISMATCH"
    assert client.get_integer_details("unknown", 3).reason == "DEFAULT"
    assert agent.summary("page")["join"]["trials"] == 0
