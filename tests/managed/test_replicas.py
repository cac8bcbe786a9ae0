from functools import partial

import pytest

from tests.support import topics
from tests.support.cluster import Cluster
from tests.support.deployment import Deployment, wait_until


@pytest.mark.broker
def test_a_first_start_while_a_broker_is_down_does_not_settle_for_fewer_replicas(tmp_path):
    with Cluster(tmp_path) as cluster:
        *running, down = cluster.brokers.values()
        servers = ",".join(broker.bootstrap_servers for broker in running)
        with Deployment(servers, tmp_path) as app:
            admin = app.admin()
            down.kill()
            wait_until(lambda: len(admin.list_topics(timeout=60).brokers) == 2, "its absence")
            app.configure('[experiments.gateway]\narms = ["a", "b"]', partitions=1)
            app.spawn()

            for role in "layout", "journal", "state":
                made = wait_until(partial(topics.partitions_of, admin, app.topic(role)), role)
                assert len(made[0].replicas) == 3
