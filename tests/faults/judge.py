"""The verdict on a run. It imports nothing of stream_agent, and librdkafka has read its evidence.

What must have happened is worked out from the input topics, and from the senders' own books of
what they gave the Python client and the Avro source. It is held against the output topics, and
against the summaries of a new worker that has nothing but what Kafka stored.
"""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from tests.faults.experiments import (
    ARMS,
    BAD,
    COST_SECONDS,
    COSTLY,
    GRACE_SECONDS,
    MALFORMED,
    PAYMENTS,
    QUOTA,
)

OUTPUTS = ["decisions", "rejected", "audit"]
# Even a worker that is otherwise idle needs this long for so many, and timed steps last a second.
_LONGEST_COSTLY_RUN = 2.5 / COST_SECONDS
_CLOCK_LAG_SECONDS = 10


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    value: bytes
    headers: list | None


@dataclass
class Evidence:
    records: dict
    """All that the input and output topics have held, by role."""
    summaries: dict
    sent: int
    """The records that librdkafka was given."""
    seen_live: list
    """The decisions that were read while the faults went on."""
    acknowledged: dict
    """For rewards that could be late: their step, and a time by which Kafka had them."""
    wrong_clocks: list
    """When a worker's clock was set wrong, and when right again."""
    book: dict
    """The count and the sum of what the Python client was given, by experiment and arm."""
    payments: dict
    """The same of the Avro events, by arm."""
    calm: list
    """Decisions that a run without faults makes."""


@dataclass
class Verdict:
    rewards: int = 0
    clients_rewards: int = 0
    clients_copies: int = 0
    source_events: int = 0
    requests: int = 0
    commands: int = 0
    bad_records: int = 0
    decisions: int = 0
    late: int = 0
    lost: int = 0
    doubled: int = 0
    contradicted: int = 0
    problems: list[str] = field(default_factory=list)


class Judge:
    def __init__(self, evidence):
        self._evidence, self._summaries = evidence, evidence.summaries
        self._verdict = Verdict()
        self.rewards = defaultdict(list)
        self.steps = defaultdict(dict)
        """Each experiment's decisions by step, as first published."""
        self._requests = defaultdict(list)
        self._answers = defaultdict(Counter)
        self._commands = []
        self._bad = Counter()

    def verdict(self):
        self._read_input()
        self._read_decisions()
        self._check_rejections()
        self._check_receipts()
        self._check_against_a_calm_run()
        checks = {
            "chain": self._check_chain,
            "counted": self._check_counted,
            "timed": self._check_timed,
            "requested": self._check_requested,
            "steered": self._check_steered,
            "split": self._check_split,
            "client": self._check_client,
            "sourced": self._check_sourced,
            "brittle": self._check_plugged_in,
            "costly": self._check_costly,
            "joined": self._check_joined,
        }
        books = self._evidence.book
        for name in sorted({*self.rewards, *self.steps, *self._requests, *self._summaries, *books}):
            if self._expect(name in self._summaries, f"{name} is not in the final state"):
                checks[name.partition(".")[0]](name, self._summaries[name])
            else:
                self._verdict.lost += len(self.rewards[name]) + _trials(books.get(name, {}))
        return self._verdict

    def _expect(self, holds, problem):
        if not holds:
            self._verdict.problems.append(problem)
        return holds

    def _expect_equal(self, found, wanted, what):
        return self._expect(found == wanted, f"{what}: {found!r:.200}, not {wanted!r:.200}")

    def _read(self, role):
        return self._evidence.records[role]

    def _read_input(self):
        verdict, records = self._verdict, 0
        for role in sorted(self._evidence.records.keys() - OUTPUTS):
            for record in self._read(role):
                if record.value in (BAD, *MALFORMED):
                    records += 1
                    self._bad[record.topic, record.partition, record.offset] += 1
                    continue
                if role == PAYMENTS:
                    records += 1
                    continue
                message = json.loads(record.value)
                pack = message if isinstance(message, list) else [message]
                if pack[0]["experiment"] in self._evidence.book:
                    verdict.clients_copies += sum(each.get("count", 1) for each in pack)
                    continue
                message.pop("padding", None)
                records += 1
                if role == "control":
                    self._commands.append(message)
                else:
                    group = self._requests if role == "requests" else self.rewards
                    group[message["experiment"]].append(message)
        verdict.clients_rewards = sum(map(_trials, self._evidence.book.values()))
        verdict.source_events = _trials(self._evidence.payments)
        verdict.clients_copies -= verdict.clients_rewards
        verdict.rewards = sum(map(len, self.rewards.values()))
        verdict.requests = sum(map(len, self._requests.values()))
        verdict.commands, verdict.bad_records = len(self._commands), len(self._bad)
        self._expect_equal(records, self._evidence.sent, "records in the input topics")

    def _read_decisions(self):
        """Steps go 1, 2, 3, and only a repeated request brings one again."""
        published, disorder = Counter(), Counter()
        for record in self._read("decisions"):
            published[record.value] += 1
            decision = json.loads(record.value)
            name, step = decision["experiment"], decision["step"]
            steps = self.steps[name]
            self._answers[name][decision.get("request_id")] += 1
            if step not in steps:
                disorder[name] += step != next(reversed(steps), 0) + 1
                steps[step] = decision
            elif decision != steps[step]:
                self._verdict.contradicted += 1
            elif "request_id" not in decision:
                disorder[name] += 1
        self._verdict.decisions = published.total()
        self._verdict.contradicted += (Counter(self._evidence.seen_live) - published).total()
        self._expect_equal(self._verdict.contradicted, 0, "decisions changed or taken back")
        self._expect_equal(dict(+disorder), {}, "steps out of order")

    def _check_rejections(self):
        """The bad records once each, and no other: a reward for the published arm is never one."""
        rejected, causes = Counter(), Counter()
        for record in self._read("rejected"):
            notes = {k.removeprefix("stream-agent."): v.decode() for k, v in record.headers}
            place = notes["topic"], int(notes["partition"]), int(notes["offset"])
            if place in self._bad:
                rejected[place] += 1
            else:
                causes[notes["cause"]] += 1
        self._verdict.contradicted += causes["wrong_arm"]
        self._expect_equal(dict(causes), {}, "good records rejected")
        self._expect(rejected == self._bad, "bad records were not rejected once each")

    def _check_receipts(self):
        receipts = [json.loads(record.value) for record in self._read("audit")]
        self._expect(
            [(receipt["id"], receipt["status"]) for receipt in receipts]
            == [(command["id"], "accepted") for command in self._commands],
            "commands were not accepted once each, in order",
        )

    def _check_against_a_calm_run(self):
        """A second opinion on what the policies learned."""
        differing = set()
        for calm in self._evidence.calm:
            published = self.steps[calm["experiment"]].get(calm["step"], {})
            if published | {"time": None} != calm | {"time": None}:
                differing.add(calm["experiment"])
        self._expect(self._evidence.calm, "a run without faults made no decision")
        self._expect_equal(sorted(differing), [], "decisions differ from a run without faults")

    def _first_of_each_id(self, name):
        firsts = {}
        for place, reward in enumerate(self.rewards[name]):
            firsts.setdefault(reward.get("id", place), reward)
        return list(firsts.values())

    def _check_rewards(self, name, summary):
        sent, distinct = len(self.rewards[name]), self._first_of_each_id(name)
        excess = summary["rewards"] + summary["late"] + summary["duplicates"] - sent
        self._note_excess(excess)
        self._verdict.late += summary["late"]
        self._expect_equal(sent + excess, sent, f"{name}: rewards counted")
        self._expect_equal(summary["duplicates"], sent - len(distinct), f"{name}: repeated ids")
        if distinct and not summary["late"]:
            # One reward lost and another doubled would leave the count right.
            mean = math.fsum(reward["reward"] for reward in distinct) / len(distinct)
            self._expect_equal(summary["mean_reward"], mean, f"{name}: mean reward")
        if "arms" in summary and not name.startswith(("steered", "timed")):
            played = Counter(decision["arm"] for decision in self.steps[name].values())
            kept = Counter({arm: each["decisions"] for arm, each in summary["arms"].items()})
            self._expect_equal(kept, played, f"{name}: decisions by arm")

    def _note_excess(self, excess):
        self._verdict.lost += max(0, -excess)
        self._verdict.doubled += max(0, excess)

    def _check_arms(self, name, summary, sums):
        """Each arm has exactly this count and this sum of rewards, and none was late."""
        for arm in ARMS:
            (count, total), kept = sums.get(arm, (0, 0.0)), summary["arms"][arm]
            self._note_excess(kept["rewards"] - count)
            self._expect_equal(
                (kept["rewards"], kept["mean_reward"]),
                (count, total / count if count else None),
                f"{name}: the count and the mean of {arm}",
            )
        trials = _trials(sums)
        self._expect_equal((summary["rewards"], summary["late"]), (trials, 0), f"{name}: rewards")

    def _check_steps(self, name, summary, count):
        self._expect_equal(len(self.steps[name]), count, f"{name}: steps published")
        self._expect_equal(summary["step"], count, f"{name}: the final step")

    def _check_chain(self, name, summary):
        self._check_rewards(name, summary)
        self._check_steps(name, summary, len(self.rewards[name]) + 1)
        self._expect_equal(summary["late"], 0, f"{name}: late rewards")
        if name.startswith("chain.unnamed"):
            self._expect_equal(summary["policy"], "remix-auto", f"{name}: the policy")
        steps = self.steps[name]
        if "arms" in summary:
            earned = Counter(steps.get(each["step"], {}).get("arm") for each in self.rewards[name])
            kept = Counter({arm: each["rewards"] for arm, each in summary["arms"].items()})
            self._expect_equal(kept, earned, f"{name}: rewards by arm")
            learned = Counter({arm: each["pulls"] for arm, each in summary["arms"].items()})
            self._expect_equal(learned, earned, f"{name}: rewards learned by arm")

    def _check_plugged_in(self, name, summary):
        """Its policy has learned every reward once, and keeps their plain means."""
        self._check_chain(name, summary)
        self._expect_equal(summary["set_aside"], None, f"{name}: set aside")
        steps = self.steps[name]
        played = (
            each | {"arm": steps.get(each["step"], {}).get("arm")} for each in self.rewards[name]
        )
        means = {arm: total / count for arm, (count, total) in _sums_by_arm(played).items()}
        learned = {arm: each["mean"] for arm, each in summary["arms"].items() if each["pulls"]}
        self._expect_equal(learned, means, f"{name}: the means that were learned")

    def _check_costly(self, name, summary):
        """The others of its partition go on deciding during its backlog."""
        self._check_plugged_in(name, summary)
        named = [(r.partition, json.loads(r.value)["experiment"]) for r in self._read("decisions")]
        home = next(partition for partition, each in named if each == COSTLY)
        runs = groupby(each for partition, each in named if partition == home)
        longest = max(len(list(run)) for each, run in runs if each == COSTLY)
        self._expect(longest <= _LONGEST_COSTLY_RUN, f"{name}: others waited for {longest} steps")

    def _check_split(self, name, summary):
        distinct = self._first_of_each_id(name)
        self._check_arms(name, summary, _sums_by_arm(distinct))
        repeated = _weight(self.rewards[name]) - _weight(distinct)
        self._expect_equal(summary["duplicates"], repeated, f"{name}: repeated ids")
        self._check_weights(name, summary)

    def _check_client(self, name, summary):
        self._check_arms(name, summary, self._evidence.book[name])
        if summary["policy"] == "split":
            self._check_weights(name, summary)

    def _check_sourced(self, name, summary):
        self._check_arms(name, summary, self._evidence.payments)
        self._check_weights(name, summary)

    def _check_joined(self, name, summary):
        """Each user has one trial, which has closed once, and each order has found it once."""
        users = {each["key"]: each["arm"] for each in self.rewards[name] if "arm" in each}
        amounts = [each["metrics"]["revenue"] for each in self.rewards[name] if "metrics" in each]
        self._note_excess(summary["join"]["matched"] - len(amounts))
        found = summary["join"]["matched"], summary["metrics"]["revenue"]["so_far"]
        self._expect_equal(found, (len(amounts), math.fsum(amounts)), f"{name}: the orders")
        for arm, count in Counter(users.values()).items():
            own = summary["arms"][arm]
            found = own["rewards"], own["metrics"]["errors"]["count"]
            self._expect_equal(found, (count, count), f"{name}: the trials of {arm}")

    def _check_weights(self, name, summary):
        steps = self.steps[name]
        self._expect(
            all(
                math.isclose(sum(each["weights"].values()), 1, abs_tol=1e-6)
                and each["weights"][each["arm"]] > 0
                for each in steps.values()
            ),
            f"{name}: a decision's weights do not add up to 1, or leave out its arm",
        )
        in_force = steps.get(summary["step"], {}).get("weights")
        self._expect_equal(summary["weights"], in_force, f"{name}: the weights in force")

    def _check_counted(self, name, summary):
        self._check_rewards(name, summary)
        self._check_steps(name, summary, len(self._first_of_each_id(name)) // QUOTA + 1)
        self._expect_equal(summary["late"], 0, f"{name}: late rewards")

    def _check_timed(self, name, summary):
        self._check_rewards(name, summary)
        # Its steps went on after the summary was taken.
        playing = self.steps[name].get(summary["step"], {}).get("arm")
        self._expect_equal(summary["playing"], playing, f"{name}: the arm in force")
        self._check_lateness(name, summary, lambda step: self.steps[name].get(step + 1))

    def _check_requested(self, name, summary):
        self._check_rewards(name, summary)
        asked = Counter(request["request_id"] for request in self._requests[name])
        self._expect(self._answers[name] == asked, f"{name}: requests were not answered once each")
        self._check_steps(name, summary, len(asked))
        eligible = {request["request_id"]: request["eligible"] for request in self._requests[name]}
        self._expect(
            all(each["arm"] in eligible[each["request_id"]] for each in self.steps[name].values()),
            f"{name}: an arm was not eligible",
        )
        self._check_lateness(name, summary, self.steps[name].get)

    def _check_lateness(self, name, summary, ended_by):
        """A reward that Kafka had within its step's grace counts, however late it was read."""
        overdue = 0
        for step, acknowledged in self._evidence.acknowledged[name]:
            if ending := ended_by(step):
                in_time = acknowledged < _time_of(ending) + GRACE_SECONDS
                overdue += not in_time or self._is_cut_short(self.steps[name][step], acknowledged)
        late = summary["late"]
        self._expect(late <= overdue, f"{name}: {late} rewards late, but {overdue} sent late")

    def _is_cut_short(self, decision, acknowledged):
        """Whether a wrong clock may have ended this step's grace before the reward came."""
        began = _time_of(decision)
        return any(
            acknowledged >= start and not end + _CLOCK_LAG_SECONDS < began < acknowledged + 60
            for start, end in self._evidence.wrong_clocks
        )

    def _check_steered(self, name, summary):
        """Play the commands, and see that each decision is the one that they call for."""
        steps, step, pin, paused = self.steps[name], 1, None, set()
        for command in self._commands:
            action, arm = command["command"], command.get("arm")
            pin = arm if action == "pin" else None
            if action in ("pause", "resume"):
                paused ^= {arm}
                if steps.get(step, {}).get("arm") not in paused:
                    continue
            step += 1
            decision = steps.get(step, {"arm": None, "reason": None})
            pinned = decision["arm"] if decision["reason"] == "pinned" else None
            obeys = pinned == pin and decision["arm"] not in paused
            if not self._expect(obeys, f"{name}: step {step} does not obey {command}"):
                return
        self._check_steps(name, summary, step)
        kept = summary["pin"] and summary["pin"]["arm"], set(summary["paused"])
        self._expect_equal(kept, (pin, paused), f"{name}: the pin and the paused arms")


def _time_of(decision):
    return datetime.fromisoformat(decision["time"]).timestamp()


def _trials(sums):
    return sum(count for count, _ in sums.values())


def _weight(messages):
    """A repeated tally is as many duplicates as it has trials, and at least one."""
    return sum(each.get("count") or 1 for each in messages)


def _sums_by_arm(messages):
    """The count and the sum of single rewards and tallies."""
    sums = defaultdict(lambda: [0, 0.0])
    for each in messages:
        sums[each["arm"]][0] += each.get("count", 1)
        sums[each["arm"]][1] += each.get("sum", each.get("reward"))
    return sums
