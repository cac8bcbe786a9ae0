import pytest

from stream_agent.store.parts import PART_BYTES
from tests.support.driver import Driver, any_policy, arms, box

ON_REQUEST = "step = { on_request = true }"
flexible = pytest.mark.parametrize("policy", ["remix-auto", "tracker"])


def requests(numbers, **fields):
    return [{"request_id": f"r{n}"} | fields for n in numbers]


@flexible
def test_a_hundred_requests_at_a_cold_start_try_every_arm(policy):
    driver = Driver(arms(ON_REQUEST, names=list("abcdefg"), policy=policy))
    assert driver.decisions == []
    driver.send("request", *requests(range(100)))
    assert {each["arm"] for each in driver.decisions} == set("abcdefg")
    assert [(d["step"], d["request_id"]) for d in driver.decisions] == [
        (n + 1, f"r{n}") for n in range(100)
    ]


@pytest.mark.parametrize("policy", ["remix-auto", "tracker", "hct-auto", "hct"])
def test_rewards_out_of_order_give_the_same_totals(policy):
    def totals(order):
        driver = Driver(any_policy(policy, ON_REQUEST))
        driver.send("request", *requests(range(3)))
        for step in order:
            driver.reward(step / 4, step=step)
        summary = driver.summary()
        estimates = summary["arms"].values() if "arms" in summary else summary["leaves"]
        return [(each["pulls"], each.get("mean_reward")) for each in estimates]

    assert totals([3, 1, 2]) == totals([1, 2, 3])
    assert sum(pulls for pulls, _ in totals([3, 1, 2])) == 3


def test_a_repeated_request_gets_the_same_decision_even_once_settled_and_restarted():
    driver = Driver(arms(ON_REQUEST))
    first = driver.request("r")
    driver.wait(1)
    assert driver.request("r") == first
    driver.reward(1, request_id="r")
    driver.crash()
    driver.send("request", {"request_id": "x"}, {"request_id": "r"}, {"request_id": "y"})
    assert [each["request_id"] for each in driver.decisions[2:]] == ["x", "r", "y"]
    assert (driver.decisions[3], driver.summary()["rewards"]) == (first, 1)


def test_a_numeric_request_id_comes_back_as_a_number():
    driver = Driver(arms(ON_REQUEST))
    driver.send("request", {"request_id": 0})
    driver.reward(1, request_id=0)
    assert (driver.last["request_id"], driver.summary()["rewards"]) == (0, 1)


@flexible
def test_an_arm_that_is_not_eligible_is_never_played_and_keeps_its_statistics(policy):
    driver = Driver(arms(ON_REQUEST, policy=policy))

    def serve(numbers, **fields):
        for n in numbers:
            decision = driver.request(n, **fields)
            driver.reward(0.9 if decision["arm"] == "a" else 0.2, step=decision["step"])

    serve(range(100))
    pulls = driver.pulls()["a"]
    serve(range(100, 300), eligible=["b", "c"])
    assert "a" not in {each["arm"] for each in driver.decisions[100:]}
    assert driver.pulls()["a"] == pulls
    assert driver.summary()["arms"]["a"]["mean"] == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("config", "eligible", "cause"),
    [
        (arms(), None, "not_on_request"),
        (arms(ON_REQUEST), [], "no_eligible_arm"),
        (arms(ON_REQUEST), ["a", "zeta"], "unknown_arm"),
        (box(ON_REQUEST), ["a"], "invalid"),
    ],
)
def test_a_request_that_cannot_be_served_is_rejected(config, eligible, cause):
    driver = Driver(config)
    published = len(driver.decisions)
    driver.request("r", eligible=eligible)
    assert (driver.rejections[0].cause, len(driver.decisions)) == (cause, published)


def test_a_request_that_times_out_counts_as_missing_while_others_are_answered():
    driver = Driver(arms(ON_REQUEST + "\nreward = { missing = 0 }"))
    driver.send("request", *requests(range(30)))
    answered = [{"reward": 1, "step": d["step"]} for d in driver.decisions if d["arm"] != "b"]
    driver.send("reward", *answered)
    driver.wait(300)
    summary = driver.summary()
    assert (summary["missing"], summary["open_steps"]) == (30 - len(answered), 0)
    assert summary["arms"]["b"]["mean"] < 0.1


def test_a_pipeline_that_breaks_under_traffic_punishes_no_request():
    driver = Driver(arms(ON_REQUEST + "\nreward = { missing = 0 }"))
    for n in range(900):
        driver.request(n)
        if n >= 5 and not 100 <= n < 550:
            driver.reward(1, request_id=str(n - 5))
        driver.wait(1)
    summary = driver.summary()
    assert (summary["missing"], summary["rewards"]) == (0, 445)


def test_at_the_cap_the_oldest_open_step_settles_early():
    driver = Driver(arms("step = { on_request = true, max_open = 3 }\nreward = { missing = 0 }"))
    driver.send("request", *requests(range(5)))
    driver.reward(1, step=2)
    driver.reward(1, step=3)
    summary = driver.summary()
    assert [summary[key] for key in ("evicted", "late", "rewards", "missing")] == [2, 1, 1, 0]


def test_thousands_of_open_steps_never_make_a_record_too_large_for_kafka():
    driver = Driver(arms(ON_REQUEST))
    driver.send("request", *({"request_id": f"{n:0250}"} for n in range(10_000)))
    driver.crash()
    values = [*driver.state.values(), *(record.value for record in driver.journal)]
    assert max(map(len, values)) == PART_BYTES
    driver.crash()
    driver.send("reward", *({"reward": 1, "step": step} for step in range(10_000, 0, -1)))
    assert sum(driver.pulls().values()) == 10_000


def test_a_reward_is_found_by_its_arm_newest_first_and_never_by_an_older_steps_time():
    driver = Driver(arms(ON_REQUEST))
    for n, arm in enumerate("aab"):
        driver.request(n, eligible=[arm])
    driver.reward(1, arm="b")
    driver.reward(1)
    driver.reward(1, arm="a")
    assert list(driver.ledger.roster.active["e"].steps.by_number) == [1]
    assert driver.summary()["late"] == 1


def test_rewards_that_all_come_late_punish_no_arm():
    driver = Driver(arms(ON_REQUEST + "\nreward = { missing = 0 }"))
    for n in range(100):
        driver.request(n)
        driver.reward(1, request_id=n - 36)
        driver.wait(10)
    assert (driver.summary()["missing"], driver.summary()["rewards"]) == (0, 0)


def test_one_reward_after_downtime_does_not_blame_the_requests_before_it():
    driver = Driver(arms(ON_REQUEST + "\nreward = { missing = 0 }"))
    driver.send("request", *requests(range(200)))
    driver.now += 3_600_000
    driver.send("request", {"request_id": "after"}, watermark=0)
    driver.reward(1, request_id="after")
    assert (driver.summary()["missing"], driver.summary()["open_steps"]) == (0, 0)
