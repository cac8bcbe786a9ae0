"""What is written grows with what changed."""

from tests.support.driver import Driver, arms

ASKED = arms("step = { on_request = true, grace_seconds = 1 }")


def with_requests(count):
    driver = Driver(ASKED)
    driver.send("request", *({"request_id": f"old-{number}"} for number in range(count)))
    driver.wait(2)
    driver.wait(6)
    driver.written = 0
    return driver


def trickle(driver, seconds):
    for _ in range(seconds):
        driver.reward(1, step=driver.request(driver.now)["step"], id=str(driver.now))
        driver.wait(1)


def test_a_large_experiment_writes_little_more_than_a_small_one():
    small, large = with_requests(10), with_requests(10_000)
    trickle(small, 30)
    trickle(large, 30)
    assert large.summary()["state_bytes"] > 500_000
    assert large.written < 2 * small.written < 200_000


def test_patches_give_way_to_a_snapshot_and_the_state_topic_stays_bounded():
    driver = with_requests(100)
    for _ in range(8):
        trickle(driver, 25)
        stored = sum(map(len, driver.state.values()))
        assert stored < 2.5 * driver.summary()["state_bytes"]
    before = driver.summary()
    driver.crash()
    assert driver.summary() == before
    assert driver.request("old-7")["step"] == 8


def test_one_reward_among_many_arms_writes_little():
    names = [f"arm-{number}" for number in range(300)]
    driver = Driver(arms("step = { seconds = 60 }", names, policy="split"))
    driver.send("reward", *({"reward": 1, "arm": name} for name in names))
    driver.wait(60)
    driver.reward(1, arm="arm-7")
    assert len(driver.journal[-1].value) < 500 < driver.summary()["state_bytes"] / 100


def test_a_step_writes_its_own_reading_and_not_the_whole_timeline():
    driver, sizes = Driver(arms(policy="split")), []
    for _ in range(200):
        driver.reward(1, arm="a")
        driver.wait(1)
        sizes.append(len(driver.journal[-1].value))
    readings = driver.ledger.roster.active["e"].split.timeline
    assert len(readings) == 64
    assert driver.recovered().roster.active["e"].split.timeline == readings
    assert min(sizes[40:60]) < min(sizes[5:10]) + 200


def test_many_trials_with_contexts_are_stored_as_what_they_taught():
    driver = Driver(arms('context = { amount = "number" }', policy="split"))
    for arm in "abc":
        rewards = ({"reward": n % 2, "arm": arm, "context": {"amount": n}} for n in range(2000))
        driver.send("reward", *rewards)
    assert driver.summary()["rewards"] == 6000
    assert driver.written < 50_000
