import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from stream_agent.errors import UserError
from stream_agent.local.broker import Broker, Listener
from stream_agent.local.processes import LOOPBACK, free_port, is_listening

PROGRAM = Path(sys.executable).with_name("stream-agent")


@contextmanager
def broker_command(directory, port):
    """Yields the command's process once it is ready, and the processes that it started."""
    arguments = [PROGRAM, "broker", "--port", str(port), "--dir", directory]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, text=True, **pipes) as command:
        try:
            assert f"ready at {LOOPBACK}:{port}" in command.stdout.readline()
            yield command, psutil.Process(command.pid).children(recursive=True)
        finally:
            command.kill()


def is_alive(process):
    try:
        # In a container, nothing may reap an orphan.
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors(processes, seconds):
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, processes))


def write(servers, topic, value):
    producer = Producer({"bootstrap.servers": servers})
    producer.produce(topic, value, partition=0)
    assert producer.flush(60) == 0


def read_first(servers, topic):
    consumer = Consumer({"bootstrap.servers": servers, "group.id": topic})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(60).value()
    finally:
        consumer.close()


@pytest.mark.broker
def test_command_keeps_data_across_ports_and_leaves_no_process_however_it_ends(tmp_path):
    directory = tmp_path / "données, with spaces"
    port = free_port()
    with broker_command(directory, port) as (command, children):
        write(f"{LOOPBACK}:{port}", "kept", b"reward")
        command.send_signal(signal.SIGTERM)
        assert command.wait(60) == 0
        assert command.stderr.read() == ""
        assert survivors(children, seconds=0) == []
    assert (directory / "kafka-data" / ".kafka_cleanshutdown").exists()

    port = free_port()
    with broker_command(directory, port) as (command, children):
        assert read_first(f"{LOOPBACK}:{port}", "kept") == b"reward"
        assert "java" in {child.name() for child in children}
        command.kill()
        assert survivors(children, seconds=30) == []


@pytest.mark.broker
def test_scram_user_and_proxied_listener_are_served_until_a_kill(tmp_path):
    secure = Listener("SECURE", "SASL_PLAINTEXT")
    proxied = Listener("PROXIED", advertised_port=free_port())
    properties = {
        "listener.name.secure.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.secure.scram-sha-256.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
    }
    user = ["--add-scram", "SCRAM-SHA-256=[name=agent,password=secret]"]
    login = {
        "bootstrap.servers": secure.bootstrap_servers,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-256",
        "sasl.username": "agent",
        "sasl.password": "secret",
    }
    with Broker(
        tmp_path, properties=properties, listeners=[secure, proxied], format_arguments=user
    ) as broker:
        assert AdminClient(login).list_topics(timeout=60).brokers[1].port == secure.port
        direct = AdminClient({"bootstrap.servers": f"{LOOPBACK}:{proxied.port}"})
        assert direct.list_topics(timeout=60).brokers[1].port == proxied.advertised_port

        broker.kill()
        assert broker.pid is None
        assert not is_listening(broker.port)


def test_every_port_is_on_loopback(kafka):
    sockets = psutil.Process(kafka.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {LOOPBACK}


def test_second_broker_on_a_directory_is_refused_and_harms_nothing(kafka):
    with pytest.raises(UserError, match="another broker is using"):
        Broker(kafka.directory).start()
    topic = f"unharmed-{uuid.uuid4()}"
    write(kafka.bootstrap_servers, topic, b"reward")
    assert read_first(kafka.bootstrap_servers, topic) == b"reward"


def test_taken_port_is_one_line(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as other:
        port = other.getsockname()[1]
        arguments = [PROGRAM, "broker", "--port", str(port), "--dir", tmp_path]
        result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"cannot listen on port {port}" in line


@pytest.mark.broker
def test_file_in_place_of_the_directory_is_left_alone(tmp_path):
    file = tmp_path / "notes"
    file.write_text("mine")
    with pytest.raises(UserError, match="cannot keep Kafka's data"):
        Broker(file).start()
    assert file.read_text() == "mine"


@pytest.mark.broker
def test_bad_property_points_to_a_log_that_names_it(tmp_path):
    broker = Broker(tmp_path, properties={"num.partitions": "many"})
    with pytest.raises(UserError, match=broker.log_path.name):
        broker.start()
    assert "num.partitions" in broker.log_path.read_text()
