import pytest

from tests.support.deployment import Deployment

EXPERIMENTS = """
[experiments.gateway]
arms = ["adyen", "stripe", "worldpay"]
policy = "remix-auto"
step = { seconds = 0.2, grace_seconds = 60 }

[experiments."loop.*"]
arms = ["a", "b", "c"]
policy = "remix-auto"

[experiments."hour.*"]
arms = ["a", "b", "c"]
policy = "remix-auto"
step = { seconds = 3600 }

[experiments."split.*"]
arms = ["a", "b", "c"]
policy = "split"
step = { seconds = 0.1 }
context = { country = "category" }

[experiments."price.*"]
parameters = { price = { min = 1, max = 20 } }

[experiments."canary.*"]
parameters = { limit = { min = 1, max = 100, start = 40 } }
step = { rewards = 10 }
guard.probe_share = 0.2

[experiments."ask.*"]
arms = ["a", "b", "c"]
policy = "remix-auto"
step = { on_request = true }
"""


@pytest.fixture(scope="module")
def live(kafka, tmp_path_factory):
    """One running worker for many tests, which keep apart by their experiments' names."""
    with Deployment(kafka.bootstrap_servers, tmp_path_factory.mktemp("live")) as deployment:
        deployment.configure(EXPERIMENTS)
        deployment.start()
        yield deployment
