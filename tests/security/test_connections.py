import asyncio
import socketserver
import threading

import pytest
import trustme
import uvloop
from aiokafka import TopicPartition
from confluent_kafka.admin import ScramMechanism, UserScramCredentialDeletion

from stream_agent.client import Client
from stream_agent.config.kafka import kafka_config
from stream_agent.kafka.connection import connection_options
from stream_agent.kafka.internals import Reader
from stream_agent.local.processes import LOOPBACK
from tests.admin.support import wait_for
from tests.security.acls import grant, rights_of
from tests.security.secured import KEY_PASSWORD, PASSWORD, new_user
from tests.support.deployment import wait_until
from tests.support.program import fail, succeed

EXPERIMENTS = """
[log]
level = "debug"
[experiments.gateway]
arms = ["a", "b"]
policy = "remix-auto"
"""
WRONG_PASSWORD = "not-the-right-horse"
SECRETS = [PASSWORD, KEY_PASSWORD, WRONG_PASSWORD]


def assert_no_secret(*texts):
    assert all(texts)
    assert not [secret for secret in SECRETS for text in texts if secret in text]


@pytest.mark.parametrize("way", ["tls", "mutual-tls", "plain", "scram-over-tls"])
def test_worker_client_and_commands_get_in_and_show_no_secret(app, secured, tmp_path, caplog, way):
    user = "scram-user" if way == "scram-over-tls" else new_user()
    keys = {
        "tls": secured.tls,
        "mutual-tls": lambda: secured.mutual_tls(user, tmp_path),
        "plain": lambda: secured.sasl(user),
        "scram-over-tls": lambda: secured.sasl(user, "SCRAM-SHA-512", tls=True),
    }[way]()
    grant(app, user, rights_of("worker", "client", "operator", "viewer"))
    app.configure(EXPERIMENTS, partitions=1, **keys)
    worker = app.start()

    # A program's own logging may well have every library at the debug level.
    caplog.set_level("DEBUG")
    caplog.set_level("DEBUG", "aiokafka")
    with Client(app_id=app.app_id, **keys) as client:
        decision = client.next_decision("gateway", "none", timeout=60)
        client.reward(decision, 1)
        assert client.flush(60)
    wait_for(app, "gateway", rewards=1)
    succeed("pin", app.config_path, "gateway", "b")
    succeed("state", "export", app.config_path, tmp_path / "export")

    assert "MetadataRequest" in caplog.text
    assert_no_secret(
        worker.log,
        caplog.text,
        *(worker.get(path)[1] for path in ("/metrics", "/experiments", "/readyz")),
        succeed("check", app.config_path),
        succeed("status", app.config_path, "--json"),
        (tmp_path / "export").read_text("latin-1"),
    )


def test_a_tls_reader_stops_without_waiting_for_the_fetch_in_flight(app, secured):
    app.send("rewards", b"the only record")
    partition = TopicPartition(app.topic("rewards"), 0)
    options = connection_options(kafka_config(secured.tls(), {}))

    async def stops():
        reader = Reader(options, fetch_max_wait_ms=29_000)
        await reader.start()
        reader.assign([partition])
        reader.seek(partition, 0)
        await reader.getone()
        await reader.getmany(timeout_ms=200)
        done, _ = await asyncio.wait([asyncio.create_task(reader.stop())], timeout=25)
        return bool(done)

    assert uvloop.run(stops())


REFUSALS = {
    "wrong password": (
        lambda broker, _: broker.sasl("user-0") | {"sasl_password": WRONG_PASSWORD},
        "refuses the PLAIN login of 'user-0'",
    ),
    "wrong SCRAM password": (
        lambda broker, _: (
            broker.sasl("scram-user", "SCRAM-SHA-256") | {"sasl_password": WRONG_PASSWORD}
        ),
        "refuses the SCRAM-SHA-256 login of 'scram-user'",
    ),
    "other mechanism": (
        lambda broker, _: broker.sasl("scram-user", "SCRAM-SHA-512"),
        "takes PLAIN or SCRAM-SHA-256, but kafka.sasl_mechanism is SCRAM-SHA-512",
    ),
    "untrusted broker": (
        lambda broker, _: {"bootstrap_servers": broker.address("tls"), "security_protocol": "SSL"},
        "shows a certificate that is not trusted",
    ),
    "other host name": (
        lambda broker, _: (
            broker.tls() | {"bootstrap_servers": f"localhost:{broker.listeners['tls'].port}"}
        ),
        "certificate is not valid for 'localhost'",
    ),
    "no client certificate": (
        lambda broker, _: broker.tls("mutual-tls"),
        "demands a client certificate",
    ),
    "untrusted client certificate": (
        lambda broker, directory: broker.mutual_tls("stranger", directory, trustme.CA()),
        "demands a client certificate",
    ),
    "plaintext to TLS": (
        lambda broker, _: {"bootstrap_servers": broker.address("tls")},
        "expects SSL or SASL_SSL, but kafka.security_protocol is PLAINTEXT",
    ),
    "TLS to plaintext": (
        lambda broker, _: broker.tls() | {"bootstrap_servers": broker.bootstrap_servers},
        "expects PLAINTEXT, but kafka.security_protocol is SSL",
    ),
    "no login": (
        lambda broker, _: broker.tls("sasl-tls"),
        "expects SASL_SSL, but kafka.security_protocol is SSL",
    ),
    "needless login": (
        lambda broker, _: broker.sasl("user-0") | {"bootstrap_servers": broker.bootstrap_servers},
        "expects PLAINTEXT, but kafka.security_protocol is SASL_PLAINTEXT",
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_command_and_the_client_name_the_cause_of_a_refusal(app, secured, tmp_path, case):
    make_keys, cause = REFUSALS[case]
    keys = make_keys(secured, tmp_path)
    app.configure(EXPERIMENTS, **keys)

    line = fail("status", app.config_path)
    with Client(**keys) as client:
        fault = wait_until(lambda: client.health().fault, "the client's fault")
        assert client.decision("gateway", "a").is_default

    assert cause in line
    assert cause in fault
    assert_no_secret(line, fault)


def assert_exits_with(worker, cause):
    assert worker.process.wait(90) == 1
    assert worker.log.splitlines()[-1].startswith("stream-agent: Kafka at")
    assert cause in worker.log.splitlines()[-1]
    assert "Traceback" not in worker.log
    assert_no_secret(worker.log)


def test_a_refused_worker_exits_with_the_cause(app, secured, tmp_path):
    started = []
    for case in "wrong password", "no client certificate", "plaintext to TLS":
        make_keys, cause = REFUSALS[case]
        app.configure(EXPERIMENTS, **make_keys(secured, tmp_path))
        started.append((app.spawn(), cause))

    for worker, cause in started:
        assert_exits_with(worker, cause)


def test_a_worker_whose_password_has_lapsed_exits_when_it_next_must_connect(app, secured):
    grant(app, "lapsing-user", rights_of("worker"))
    app.configure(EXPERIMENTS, partitions=1, **secured.sasl("lapsing-user", "SCRAM-SHA-256"))
    worker, admin = app.start(), app.admin()
    deletion = UserScramCredentialDeletion("lapsing-user", ScramMechanism.SCRAM_SHA_256)
    admin.alter_user_scram_credentials([deletion])["lapsing-user"].result(60)

    # Fenced, it has to recover its partition with a new producer.
    app.producer(transactional_id=f"{app.app_id}.0").init_transactions(60)
    app.send("rewards", {"experiment": "gateway", "reward": 1})

    assert_exits_with(worker, "refuses the SCRAM-SHA-256 login of 'lapsing-user'")


def test_a_proxy_that_hangs_up_for_a_broker_that_is_down_is_no_refusal(app, secured):
    calls = []
    with socketserver.TCPServer((LOOPBACK, 0), lambda *call: calls.append(call)) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        address = f"{LOOPBACK}:{proxy.server_address[1]}"
        keys = secured.sasl("user-0", tls=True) | {"bootstrap_servers": address}
        app.configure(EXPERIMENTS, **keys)
        worker = app.spawn()

        wait_until(lambda: worker.is_ready() or len(calls) >= 8, "retries")
        assert fail("status", app.config_path) == f"stream-agent: cannot reach Kafka at {address}"
        assert worker.stop() == 0
        proxy.shutdown()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ssl_key_password": WRONG_PASSWORD}, "kafka.ssl_key_password is wrong"),
        ({"ssl_ca_file": "absent.pem"}, "kafka.ssl_ca_file (absent.pem): No such file"),
        ({"ssl_ca_file": __file__}, "it is not PEM"),
    ],
)
def test_a_key_or_authority_that_cannot_be_loaded_is_named(app, secured, tmp_path, change, cause):
    app.configure(EXPERIMENTS, **secured.mutual_tls("someone", tmp_path) | change)

    line = fail("status", app.config_path)

    assert cause in line
    assert_no_secret(line)
