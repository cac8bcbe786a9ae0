from stream_agent.engine.events import Effects, Reward
from tests.support.driver import Driver, arms


def test_a_pattern_makes_an_experiment_on_its_first_good_event():
    driver = Driver(arms(table="price.*"))
    driver.reward(9, experiment="price.eu")
    driver.reward(1, experiment="prices")
    driver.reward(1, experiment="price.\n")
    assert (driver.decisions, driver.ledger.roster.active) == ([], {})
    driver.reward(1, experiment="price.eu")
    driver.crash()
    assert [(d["experiment"], d["step"]) for d in driver.decisions] == [
        ("price.eu", 1),
        ("price.eu", 2),
    ]
    assert driver.summary("price.eu")["rewards"] == 1


def test_an_exact_name_wins_and_then_the_longest_pattern():
    tables = {"*": "any", "p[1].*": "long", "p[1].eu": "exact"}
    driver = Driver("".join(arms(names=[arm], table=table) for table, arm in tables.items()))
    for name in ("p[1].us", "p1.us"):
        driver.reward(1, experiment=name)
    played = {each["experiment"]: each["arm"] for each in driver.decisions}
    assert played == {"p[1].eu": "exact", "p[1].us": "long", "p1.us": "any"}


def test_past_the_cap_new_names_are_rejected_and_known_ones_go_on():
    driver = Driver("[limits]\nexperiments = 2\n" + arms(table="*"))
    for name in "xyzx":
        driver.reward(1, experiment=name)
    assert [each.cause for each in driver.rejections] == ["too_many_experiments"]
    assert driver.summary("x")["rewards"] == 2


def test_an_idle_experiment_expires_and_never_reuses_a_step():
    driver = Driver(arms("idle_seconds = 100", table="*"))
    driver.reward(1)
    driver.wait(99)
    driver.reward(1)
    driver.wait(500, watermark=driver.now)
    assert "e" in driver.ledger.roster.active
    driver.wait(0)
    driver.crash()
    driver.crash()
    assert driver.ledger.roster.active == {}
    driver.reward(1, step=3)
    summary = driver.summary()
    assert (summary["step"], summary["rewards"], summary["late"]) == (4, 0, 1)


def test_one_that_starts_again_in_the_batch_of_its_expiry_gets_no_tombstone():
    driver = Driver(arms("idle_seconds = 100", table="*"))
    driver.reward(1)
    roster, out = driver.ledger.roster, Effects(driver.now + 500_000)
    roster.finish(out.now, out)
    assert list(out.expired) == ["e"]
    roster.accept(Reward("e", 1.0, out.now), out)
    assert out.decisions
    assert not out.expired


def test_expired_names_do_not_pile_up():
    driver = Driver("[limits]\nexperiments = 3\n" + arms("idle_seconds = 1", table="*"))
    for n in range(60):
        driver.reward(1, experiment=f"visitor-{n}")
        driver.wait(2)
        if n % 7 == 0:
            driver.crash()
    assert driver.rejections == []
    assert len(driver.state) < 12


def test_a_pattern_itself_takes_no_reward():
    driver = Driver(arms(table="p.*"))
    driver.reward(1, experiment="p.*")
    assert "name one experiment" in driver.rejections[0].message


def test_a_pause_keeps_an_idle_experiment():
    driver = Driver(arms("idle_seconds = 1", table="*"))
    driver.command("pause", arm="a")
    driver.wait(100)
    assert "a" in driver.summary()["paused"]
