"""Every release must read the export files of those before it. Never write one of these again."""

from pathlib import Path

from tests.admin.support import status, teach
from tests.support.program import succeed

VERSION_1 = Path(__file__).parent / "exports" / "version-1.export"
EXPERIMENTS = """
[experiments.gateway]
arms = ["adyen", "stripe", "worldpay"]
remember_ids = 100
[experiments."price.*"]
parameters = { price = { min = 1, max = 20 } }
[experiments.asked]
arms = ["a", "b"]
step = { on_request = true }
"""


def test_an_export_of_format_1_is_imported_and_goes_on_learning(app):
    app.configure(EXPERIMENTS, partitions=1)

    succeed("state", "import", app.config_path, VERSION_1, "--skip-steps", 0)

    asked, gateway, price = status(app)["experiments"].values()
    assert (asked["step"], asked["open_steps"], asked["playing"]) == (1, 1, "b")
    assert (gateway["step"], gateway["rewards"], gateway["best"]) == (62, 60, "stripe")
    assert gateway["paused"]["adyen"]["by"] == "oncall"
    assert (price["rewards"], price["playing"]) == (30, {"price": 7.5})

    app.spawn()
    app.send("rewards", {"experiment": "gateway", "step": 62, "reward": 1, "id": "pay-60"})
    after = teach(app, "gateway", [1], first_step=62)
    assert (after["rewards"], after["duplicates"]) == (61, 1)
