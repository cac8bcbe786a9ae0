import pytest

from stream_agent.embedded import Agent
from tests.serve.support import Served
from tests.support.deployment import Deployment

TABLE = """
[experiments.shop]
arms = ["a", "b", "c"]
maximize = "revenue"
metrics = { revenue = { window = "7d" }, seconds = {} }
"""


@pytest.mark.slow
def test_a_sidecar_exposes_tracks_and_keeps(tmp_path):
    with Deployment("127.0.0.1:1", tmp_path) as app:
        app.configure(TABLE)
        served = Served(app, embedded=tmp_path / "agent.db").wait_listening()
        first = served.ok("/decide/shop", {"key": "ann"})
        served.ok("/expose", {"token": first["token"]})
        for _ in range(2):
            served.ok("/track/shop", {"key": "ann", "metrics": {"revenue": 5}, "id": "order-1"})

        kept = [served.ok("/decide/shop", {"keep": first["token"]}) for _ in range(10)]
        assert {(each["arm"], each["reason"]) for each in kept} == {(first["arm"], "kept")}
        assert served.ok("/decide/shop", {"keep": "x" + first["token"]})["reason"] != "kept"
        flag = served.ok("/ofrep/v1/evaluate/flags/shop", {"context": {"keep": first["token"]}})
        assert flag["value"] == first["arm"]
        assert served.call("/expose", {"token": "x" + first["token"]})[0] == 403
        assert served.call("/expose", {"token": kept[0]["token"]})[0] == 400
        assert served.call("/track/shop", {"key": "ann", "metrics": {"seconds": 1}})[0] == 400
        assert served.call("/reward", {"token": first["token"], "reward": 1})[0] == 400
        assert served.stop() == 0

        with Agent(app.config_path, state=tmp_path / "agent.db") as agent:
            summary = agent.summary("shop")
        assert (summary["join"]["open"], summary["metrics"]["revenue"]["so_far"]) == (1, 5)
