"""What `status` says of context."""

from stream_agent.cli.context_view import context_detail, context_troubles
from tests.support.driver import Driver, arms

CONFIG = """
context = { country = "category", size = "number", user = "category" }
reward = { max = 1000, goal = "minimize" }
"""
ODD = "\x1b[2J"


def latencies(driver, broken=False):
    """b is the quicker for large requests, and in one country. Broken, a times out in FR."""
    tallies = []
    for country in "DE", "FR", "US", ODD:
        for size in range(8):
            a = 1000 if broken and country == "FR" else 300 if size > 5 or country == ODD else 100
            for arm, latency in ("a", a), ("b", 200):
                sums = {"count": 20, "sum": 20 * latency, "sum_of_squares": 20 * latency**2}
                tallies.append({"arm": arm, "context": {"country": country, "size": size}} | sums)
    driver.send("reward", *tallies)
    driver.wait(1)


def test_it_says_which_arm_is_best_where_and_what_is_down_in_the_users_units():
    driver = Driver(arms(CONFIG, names=("a", "b"), policy="split"))
    driver.wait(0)
    for _ in range(8):
        latencies(driver)
    lines = list(context_detail(driver.summary()))

    assert [line.split(":")[0] for line in lines[1:3]] == [
        "b is best where size is 6 or more",
        f"b is best where size is below 6 and country is {ODD!r}",
    ]
    assert lines[1].endswith("25% of requests, by 100 a reward.")
    assert "No effect has been found of user." in lines
    assert list(context_troubles("e", driver.summary())) == []

    for _ in range(3):
        latencies(driver, broken=True)
    (line,) = context_troubles("e", driver.summary())
    assert line.startswith("e: a is DOWN where country is FR: its reward there is 1000 now")


def test_it_names_a_feature_with_too_many_values():
    driver = Driver(arms(CONFIG, policy="split"))
    driver.send("reward", *({"arm": "a", "reward": 1, "context": {"user": n}} for n in range(4000)))

    (line,) = context_troubles("e", driver.summary())
    assert "the feature user has too many values" in line
