import pytest

from stream_agent.config.file import load_config, parse_config
from stream_agent.errors import ConfigError
from tests.support.driver import arms, box


def test_the_defaults_need_only_arms_or_parameters():
    text = '[experiments.a]\narms = ["x"]\n[experiments.b]\nparameters.p = { min = 1, max = 2 }'
    config = parse_config(text, {})
    assert [spec.policy_name for spec in config.experiments.values()] == ["split", "hct-auto"]
    assert config.experiments["a"].step.seconds == 1
    assert (config.kafka.servers, config.http.port) == (["localhost:9092"], 6066)


def test_a_table_that_holds_each_arm_for_a_while_gets_a_policy_of_one_arm():
    config = parse_config('[experiments.a]\narms = ["x", "y"]\nguard.min_seconds = 60', {})
    assert config.experiments["a"].policy_name == "tracker"


@pytest.mark.parametrize(
    "name",
    [
        "\U0001f469\u200d\U0001f4bb",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
        "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "\U0001fae9",
    ],
)
def test_a_name_may_hold_joiners_and_any_emoji(name):
    config = parse_config(f'[experiments."{name}"]\narms = ["{name}", "b"]', {})
    assert config.experiments[name].arms == (name, "b")


@pytest.mark.parametrize("name", ["\\u200d", "a\\u202eb", "a\\u200d\\n", "a\\u2028b", "\\u001b[0m"])
def test_a_name_must_show_and_cannot_disturb_the_text_around_it(name):
    with pytest.raises(ConfigError, match="cannot be printed"):
        parse_config(f'[experiments.e]\narms = ["{name}", "b"]', {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no experiment"),
        ("[experiments", "not valid TOML"),
        ("[kafka]\nbootstrap = 1\n" + arms(), "kafka: unknown key `bootstrap`"),
        ("[kafka]\npartitions = 0\n" + arms(), "kafka.partitions"),
        ('[kafka]\nreward_topics = ["stream-agent.control"]\n' + arms(), "agent's own"),
        ('[kafka]\nbootstrap_servers = "kafka:90920"\n' + arms(), "must be host:port"),
        ("[htp]\n" + arms(), "unknown key `htp`"),
        (arms("steps = 1"), "experiments.e: unknown key `steps`"),
        (arms("step = { seconds = -1 }"), "experiments.e.step.seconds"),
        (arms("step = { seconds = nan }"), "experiments.e.step.seconds"),
        (arms("reward = { min = 2 }"), "experiments.e.reward: `min` must be below"),
        (arms("reward = { missing = 2 }"), "`missing`"),
        (arms('reward = { goal = "max" }'), "experiments.e.reward.goal"),
        (arms(names=[]), "experiments.e.arms"),
        (arms(names=["a", "a"]), "'a' twice"),
        (arms(names=[str(n) for n in range(1001)]), "<= 1000"),
        (arms(names=["x" * 201]), "1 to 200 characters"),
        (arms(policy="ucb"), "no policy is named 'ucb'"),
        (arms(policy="hct"), "takes no arms; use remix-auto"),
        (arms("options = { alfa = 1 }", policy="remix-ucb"), "`options`.*alfa"),
        (arms("step = { on_request = true }", policy="remix-ucb"), "use remix-auto or tracker"),
        (arms("guard = { min_share = 0.1 }", policy="remix-ucb"), "use remix-auto or tracker"),
        (arms("guard = { min_share = 0.4 }"), "more than 1"),
        (arms("guard = { max_share = 0.3 }"), "less than 1"),
        (arms("guard = { max_share = { z = 0.3 } }"), "'z', which is not an arm"),
        (arms("idle_seconds = 5"), "for patterns"),
        (box("guard = { min_share = 0.1 }"), "need named arms"),
        (box(low=3), r"experiments.e.parameters.x: `min` must be below"),
        ('[experiments.llm.eu]\narms = ["a"]', r'needs quotes, as in \[experiments."llm.eu"\]'),
        ("[experiments.e]", "either `arms` or `parameters`"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_config(text, {})


def test_the_environment_overrides_the_file_and_secrets_stay_out_of_sight():
    environ = {
        "STREAM_AGENT_KAFKA__BOOTSTRAP_SERVERS": "a:1, b:2",
        "STREAM_AGENT_KAFKA__REWARD_TOPICS": '["x", "y"]',
        "STREAM_AGENT_KAFKA__SECURITY_PROTOCOL": "SASL_SSL",
        "STREAM_AGENT_KAFKA__SASL_USERNAME": "agent",
        "STREAM_AGENT_KAFKA__SASL_PASSWORD": "007",
        "STREAM_AGENT_HTTP__PORT": "7000",
        "STREAM_AGENT_EXPERIMENTS__E__STEP__SECONDS": "5",
        "STREAM_AGENT_PORT": "tcp://service:6066",
    }
    config = parse_config("[http]\nport = 1\n" + arms(), environ)
    assert (config.kafka.servers, config.kafka.reward_topics) == (["a:1", "b:2"], ["x", "y"])
    assert (config.http.port, config.experiments["e"].step.seconds) == (7000, 5)
    assert config.kafka.sasl_password == "007"
    assert "007" not in repr(config)
    with pytest.raises(ConfigError, match="unknown key `prot`"):
        parse_config(arms(), {"STREAM_AGENT_HTTP__PROT": "1"})


def test_a_bad_value_from_the_environment_names_its_variable(tmp_path):
    path = tmp_path / "agent.toml"
    path.write_text(arms())
    environ = {"STREAM_AGENT_HTTP__PORT": "http", "STREAM_AGENT_LOG__LEVEL": "debug"}
    with pytest.raises(ConfigError, match=r"agent.toml with STREAM_AGENT_HTTP__PORT: http.port"):
        load_config(path, environ)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "agent.toml"
    path.write_text(arms(), encoding="utf-8-sig", newline="\r\n")
    assert load_config(path, {}) == parse_config(arms(), {})
    path.write_text(arms(), encoding="utf-16")
    with pytest.raises(ConfigError, match="not UTF-8"):
        load_config(path, {})


def test_a_feature_of_an_unknown_kind_is_named_with_the_kinds_there_are():
    text = '[experiments.e]\narms = ["a"]\npolicy = "split"\ncontext = { amount = "float" }'
    with pytest.raises(ConfigError, match=r'context\.amount: must be "category" or "number"'):
        parse_config(text, {})
