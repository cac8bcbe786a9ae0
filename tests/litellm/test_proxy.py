"""The callback in LiteLLM's real proxy, on Kafka, judged by the rewards that it sends."""

import json
import signal
import sys
import urllib.error
import urllib.request

import pytest

from stream_agent.client.decision import from_token
from stream_agent.local.processes import free_port, is_listening, tethered
from tests.support.deployment import Deployment, wait_until
from tests.support.gateway import DIRECT, EXAMPLE, gateway

TOKEN = "x-stream-agent-token"
# Here `cheap` is broken for good, and `steady` never fails.
GROUPS = {
    "chat": {"a": "steady", "é": "steady"},
    "retried": {"dead": "cheap", "gone": "cheap", "alive": "steady"},
    "tagged": {"eu": "steady", "us": "steady"},
    "doomed": {"lost": "cheap"},
    "plain": {"other": "steady"},
}
TABLE = """
[experiments.{}]
arms = {}
minimize = "failed"
metrics = {{ cost = {{}}, seconds = {{}}, quality = {{}} }}
"""


def configuration(port):
    deployments = [
        {
            "model_name": group,
            "model_info": {"id": arm},
            "litellm_params": {
                "model": "hosted_vllm/mock",
                "api_base": f"http://127.0.0.1:{port}/{provider}",
                "api_key": f"key-{number}-{group}",
                "input_cost_per_token": 1e-5,
                "output_cost_per_token": 1e-5,
                # Left to itself, LiteLLM takes each group's last deployment.
                "weight": int(number == len(arms) - 1),
                "tags": [arm] if group == "tagged" else None,
            },
        }
        for group, arms in GROUPS.items()
        for number, (arm, provider) in enumerate(arms.items())
    ]
    return {
        "model_list": deployments,
        "router_settings": {
            "disable_cooldowns": True,
            "enable_tag_filtering": True,
            "fallbacks": [{"doomed": ["chat"]}],
        },
        "litellm_settings": {
            "callbacks": "stream_agent.litellm.callback",
            "disable_hf_tokenizer_download": True,
            "cache": True,
            "cache_params": {"type": "local", "mode": "default_off"},
        },
        "general_settings": {"master_key": "sk-test"},
    }


def post(url, body, key="sk-test"):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        response = DIRECT.open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        response.read()
        return response


class Rig:
    def __init__(self, app, url):
        self.app, self.url, self._rewards, self._seen = app, url, app.read("rewards"), 0

    def ask(self, group="chat", prompt="hello", path="chat/completions", **more):
        messages = [{"role": "user", "content": prompt}]
        return post(f"{self.url}/{path}", {"model": group, "messages": messages, **more})

    def amend(self, token, key="sk-test", **metrics):
        return post(f"{self.url}/stream-agent/amend", {"token": token, "metrics": metrics}, key)

    def rewards(self, count):
        """Those since the last call. A mark is sent after them, to show that there are no more."""

        def fresh():
            values = [v if isinstance(v, list) else [v] for v in self._rewards.values()]
            return [each for value in values for each in value][self._seen :]

        wait_until(lambda: len(fresh()) >= count, f"{count} rewards", seconds=30)
        assert self.amend('["chat",null,"a",null]', quality=-1).status == 202
        wait_until(lambda: fresh()[-1:] and fresh()[-1].get("metrics") == {"quality": -1}, "a mark")
        *rewards, _ = found = fresh()
        self._seen += len(found)
        assert len(rewards) == count, rewards
        return rewards


@pytest.fixture(scope="module")
def rig(kafka, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("litellm"), free_port()
    with Deployment(kafka.bootstrap_servers, folder) as app:
        steered = {group: list(arms) for group, arms in GROUPS.items() if group != "plain"}
        tables = [TABLE.format(g, json.dumps(arms)) for g, arms in steered.items()]
        # In shadow mode the baseline decides, so the tests know what the agent will choose.
        firsts = [f'rollout = 0\nbaseline = "{arms[0]}"\n' for arms in steered.values()]
        app.configure("".join(map(str.__add__, tables, firsts)), partitions=1)
        app.enter_context(tethered([sys.executable, EXAMPLE / "providers.py", f"--port={port}"]))
        app.start()
        (folder / "litellm.yaml").write_text(json.dumps(configuration(port)))
        url = app.enter_context(
            gateway(
                folder / "litellm.yaml",
                STREAM_AGENT_KAFKA__BOOTSTRAP_SERVERS=app.bootstrap_servers,
                STREAM_AGENT_KAFKA__APP_ID=app.app_id,
            )
        )
        wait_until(lambda: is_listening(port), "the providers")
        post(f"http://127.0.0.1:{port}/cheap/break", {})
        rig = Rig(app, url)
        wait_until(lambda: TOKEN in rig.ask().headers, "the agent's first decision")
        rig.rewards(1)
        yield rig


def failures(rewards):
    return [(each["arm"], each["metrics"]["failed"]) for each in rewards]


@pytest.mark.parametrize("more", [{}, {"stream": True}, {"path": "v1/messages", "max_tokens": 9}])
def test_an_answer_teaches_its_cost_and_time_and_its_token_takes_an_amendment(rig, more):
    answer = rig.ask(**more)
    (reward,) = rig.rewards(1)
    assert rig.amend(answer.headers[TOKEN], quality=0.5).status == 202
    (amendment,) = rig.rewards(1)

    assert answer.headers["x-litellm-model-id"] == reward["arm"] == amendment["arm"] == "a"
    assert reward["metrics"].pop("seconds") > 0.02
    assert reward["metrics"] == {"failed": 0, "cost": pytest.approx(0.002)}
    assert (amendment["count"], amendment["step"]) == (0, reward["step"])


def test_a_retry_goes_to_a_deployment_not_yet_tried_and_a_failure_is_neither_cheap_nor_fast(rig):
    answer = rig.ask("retried")

    first, *_, last = rewards = rig.rewards(1 + int(answer.headers["x-litellm-attempted-retries"]))
    assert (first["arm"], first["metrics"]) == ("dead", {"failed": 1})
    assert len({each["arm"] for each in rewards}) == len(rewards)
    assert failures([last]) == [("alive", 0)]
    assert from_token(answer.headers[TOKEN]).arm == "alive"


def test_a_fallback_to_another_group_teaches_both_and_gives_the_token_of_the_answer(rig):
    answer = rig.ask("doomed", num_retries=0)

    assert sorted(failures(rig.rewards(2))) == [("a", 0), ("lost", 1)]
    assert from_token(answer.headers[TOKEN]).experiment == "chat"


@pytest.mark.parametrize("more", [{}, {"stream": True}])
def test_a_timeout_is_a_failure_that_took_its_time(rig, more):
    answer = rig.ask(prompt="hang", timeout=0.3, num_retries=0, **more)

    (reward,) = rig.rewards(1)
    assert (answer.status, answer.headers[TOKEN]) == (408, None)
    assert reward["metrics"]["failed"] == 1
    assert reward["metrics"]["seconds"] >= 0.3


@pytest.mark.parametrize(("prompt", "stream"), [("refuse", False), ("refuse", True), ("cut", True)])
def test_a_refusal_and_a_stream_that_breaks_are_failures(rig, prompt, stream):
    assert rig.ask(prompt=prompt, stream=stream).status == 200

    assert failures(rig.rewards(1)) == [("a", 1)]


def test_the_agent_chooses_only_among_the_deployments_that_the_requests_tags_allow(rig):
    answer = rig.ask("tagged", metadata={"tags": ["us"]})

    assert answer.headers["x-litellm-model-id"] == "us"
    assert failures(rig.rewards(1)) == [("us", 0)]


def test_a_cached_answer_teaches_nothing_and_has_no_token(rig):
    rig.ask(prompt="again", cache={"use-cache": True})
    rig.rewards(1)

    again = rig.ask(prompt="again", cache={"use-cache": True})

    assert [each.get("discard") for each in rig.rewards(1)] == [True]
    assert TOKEN not in again.headers


def test_a_group_with_no_experiment_is_left_alone(rig):
    answer = rig.ask("plain", metadata={"stream_agent": "forged"})

    assert (answer.status, answer.headers[TOKEN]) == (200, None)
    rig.rewards(0)


def test_an_amendment_needs_the_admins_key_and_a_token(rig):
    assert rig.amend('["chat",null,"a",null]', key="sk-other", quality=1).status in (400, 401)
    assert rig.amend("no token", quality=1).status == 400
    rig.rewards(0)


def test_litellm_routes_by_itself_while_the_worker_is_down_and_the_results_wait(rig):
    assert not rig.app.read("rejected").poll()
    (worker,) = rig.app.workers

    worker.stop(signal.SIGKILL)

    def token_of_own_choice():
        answer = rig.ask(num_retries=0)
        (reward,) = rig.rewards(1)
        return answer.status == 200 and reward["arm"] == "é" and answer.headers[TOKEN]

    assert from_token(wait_until(token_of_own_choice, "LiteLLM's own choice")).arm == "é"
