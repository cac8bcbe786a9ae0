"""A short, seeded selection of the faults, and proof that the verdict can go against the worker."""

import copy
import json
import random
from dataclasses import replace

import pytest

from tests.faults.experiments import COSTLY
from tests.faults.judge import Judge
from tests.faults.run import AT_POINTS, run
from tests.faults.traffic import RENEWED

pytestmark = [pytest.mark.broker, pytest.mark.slow, pytest.mark.timeout(900)]

SEED = 5
SELECTION = [
    ("add_partitions",),
    ("run_job", "cold"),
    ("run_job", "fork"),
    ("upset_registry", "nonsense"),
    ("delay_clients_write",),
    ("costly_batch",),
    ("delay_commit",),
    ("set_clock", "ahead"),
    ("kill_at", "before a snapshot's commit"),
    ("renew_topic", "watched"),
    ("kill_at", "after the commit"),
    ("move_brokers",),
    *random.Random(SEED).sample(AT_POINTS, 2),
    ("break_plugin",),
    ("freeze_brokers",),
    ("leave",),
    ("lose_leader",),
    ("recover_from_compacted_state",),
]


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    struck, evidence = run(tmp_path_factory.mktemp("run"), lambda _: SELECTION, seed=SEED, rate=200)
    assert struck == [("upgrade",), *SELECTION]
    return evidence


def test_no_fault_loses_or_doubles_a_reward_or_contradicts_a_decision(evidence):
    verdict = Judge(evidence).verdict()

    assert verdict.problems == []
    assert min(verdict.rewards, verdict.requests, verdict.commands, verdict.bad_records) > 0
    assert min(verdict.clients_copies, verdict.source_events) > 0
    assert evidence.summaries["joined"]["join"]["matched"] > 0


def problems_with(evidence, **changes):
    return "\n".join(Judge(replace(evidence, **changes)).verdict().problems)


@pytest.mark.parametrize(
    ("name", "key", "change", "problem"),
    [
        ("split.timed", "rewards", -1, "the count and the mean of a"),
        ("split.counted", "mean_reward", 1e-9, "the count and the mean of a"),
        ("client.split", "rewards", 1, "the count and the mean of a"),
        ("client.single", "rewards", 1, "the count and the mean of a"),
        ("client.cold", "rewards", -1, "the count and the mean of a"),
        ("client.fork", "mean_reward", 1e-9, "the count and the mean of a"),
        ("sourced", "rewards", -1, "the count and the mean of a"),
        ("joined", "rewards", 1, "the trials of a"),
        ("brittle", "pulls", -1, "rewards learned by arm"),
        ("brittle", "mean", 1e-9, "the means that were learned"),
        ("chain.auto.0", "pulls", -1, "rewards learned by arm"),
    ],
)
def test_the_judge_notices_the_least_error_in_one_arm(evidence, name, key, change, problem):
    summaries = copy.deepcopy(evidence.summaries)
    summaries[name]["arms"]["a"][key] += change

    assert f"{name}: {problem}" in problems_with(evidence, summaries=summaries)


def test_the_judge_notices_a_skipped_reward_of_a_topic_that_was_made_anew(evidence):
    renewed = evidence.records[RENEWED]
    records = evidence.records | {RENEWED: [*renewed, renewed[-1]]}

    assert "rewards counted" in problems_with(evidence, records=records, sent=evidence.sent + 1)


def test_the_judge_notices_a_costly_experiment_that_holds_up_the_others(evidence):
    def is_costly(record):
        return json.loads(record.value)["experiment"] == COSTLY

    records = evidence.records | {"decisions": sorted(evidence.records["decisions"], key=is_costly)}

    assert f"{COSTLY}: others waited" in problems_with(evidence, records=records)


def test_a_wrong_clock_excuses_only_the_late_rewards_of_its_own_time(evidence):
    summaries = copy.deepcopy(evidence.summaries)
    timed = summaries["timed.0"]
    timed["rewards"], timed["late"] = 0, timed["rewards"] + timed["late"]

    assert "rewards late, but" in problems_with(evidence, summaries=summaries)
