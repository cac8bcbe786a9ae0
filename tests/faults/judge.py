"""The verdict on a run. It imports nothing of stream_agent, and reads Kafka with librdkafka.

What must have happened is worked out from the input topics alone. It is held against the output
topics, and against the summaries of a new worker that has nothing but what Kafka stored.
"""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from tests.faults.traffic import BAD, GRACE_SECONDS, QUOTA
from tests.support.topics import read_to_end


@dataclass
class Verdict:
    rewards: int = 0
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
    def __init__(self, app, traffic, summaries):
        self._app, self._traffic, self._summaries = app, traffic, summaries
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
        checks = {
            "chain": self._check_chain,
            "counted": self._check_counted,
            "timed": self._check_timed,
            "requested": self._check_requested,
            "steered": self._check_steered,
        }
        for name in sorted({*self.rewards, *self.steps, *self._requests, *self._summaries}):
            if self._expect(name in self._summaries, f"{name} is not in the final state"):
                self._check_rewards(name, self._summaries[name])
                checks[name.partition(".")[0]](name, self._summaries[name])
            else:
                self._verdict.lost += len(self.rewards[name])
        return self._verdict

    def _expect(self, holds, problem):
        if not holds:
            self._verdict.problems.append(problem)
        return holds

    def _expect_equal(self, found, wanted, what):
        return self._expect(found == wanted, f"{what}: {found!r:.200}, not {wanted!r:.200}")

    def _read(self, role):
        return read_to_end(self._app.settings, self._app.topic(role))

    def _read_input(self):
        verdict, records = self._verdict, 0
        for role in self._traffic.partitions:
            for record in self._read(role):
                records += 1
                if record.value() == BAD:
                    self._bad[record.topic(), record.partition(), record.offset()] += 1
                    continue
                message = json.loads(record.value())
                if role == "control":
                    self._commands.append(message)
                else:
                    group = self._requests if role == "requests" else self.rewards
                    group[message["experiment"]].append(message)
        verdict.rewards = sum(map(len, self.rewards.values()))
        verdict.requests = sum(map(len, self._requests.values()))
        verdict.commands, verdict.bad_records = len(self._commands), len(self._bad)
        self._expect_equal(records, self._traffic.records, "records in the input topics")

    def _read_decisions(self):
        """Steps go 1, 2, 3, and only a repeated request brings one again."""
        published, disorder = Counter(), Counter()
        for record in self._read("decisions"):
            published[record.value()] += 1
            decision = json.loads(record.value())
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
        self._verdict.contradicted += (Counter(self._traffic.seen_live()) - published).total()
        self._expect_equal(self._verdict.contradicted, 0, "decisions changed or taken back")
        self._expect_equal(dict(+disorder), {}, "steps out of order")

    def _check_rejections(self):
        """The bad records once each, and no other: a reward for the published arm is never one."""
        rejected, causes = Counter(), Counter()
        for record in self._read("rejected"):
            notes = {k.removeprefix("stream-agent."): v.decode() for k, v in record.headers()}
            if record.value() == BAD:
                rejected[notes["topic"], int(notes["partition"]), int(notes["offset"])] += 1
            else:
                causes[notes["cause"]] += 1
        self._verdict.contradicted += causes["wrong_arm"]
        self._expect_equal(dict(causes), {}, "good records rejected")
        self._expect(rejected == self._bad, "bad records were not rejected once each")

    def _check_receipts(self):
        receipts = [json.loads(record.value()) for record in self._read("audit")]
        self._expect(
            [(receipt["id"], receipt["status"]) for receipt in receipts]
            == [(command["id"], "accepted") for command in self._commands],
            "commands were not accepted once each, in order",
        )

    def _first_of_each_id(self, name):
        firsts = {}
        for place, reward in enumerate(self.rewards[name]):
            firsts.setdefault(reward.get("id", place), reward)
        return list(firsts.values())

    def _check_rewards(self, name, summary):
        sent, distinct = len(self.rewards[name]), self._first_of_each_id(name)
        excess = summary["rewards"] + summary["late"] + summary["duplicates"] - sent
        self._verdict.lost += max(0, -excess)
        self._verdict.doubled += max(0, excess)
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

    def _check_steps(self, name, summary, count):
        self._expect_equal(len(self.steps[name]), count, f"{name}: steps published")
        self._expect_equal(summary["step"], count, f"{name}: the final step")

    def _check_chain(self, name, summary):
        self._check_steps(name, summary, len(self.rewards[name]) + 1)
        self._expect_equal(summary["late"], 0, f"{name}: late rewards")
        steps = self.steps[name]
        if "arms" in summary:
            earned = Counter(steps.get(each["step"], {}).get("arm") for each in self.rewards[name])
            kept = Counter({arm: each["rewards"] for arm, each in summary["arms"].items()})
            self._expect_equal(kept, earned, f"{name}: rewards by arm")

    def _check_counted(self, name, summary):
        self._check_steps(name, summary, len(self._first_of_each_id(name)) // QUOTA + 1)
        self._expect_equal(summary["late"], 0, f"{name}: late rewards")

    def _check_timed(self, name, summary):
        # Its steps went on after the summary was taken.
        playing = self.steps[name].get(summary["step"], {}).get("arm")
        self._expect_equal(summary["playing"], playing, f"{name}: the arm in force")
        self._check_lateness(name, summary, lambda step: self.steps[name].get(step + 1))

    def _check_requested(self, name, summary):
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
        for step, acknowledged in self._traffic.acknowledged[name]:
            if ending := ended_by(step):
                ended = datetime.fromisoformat(ending["time"]).timestamp()
                overdue += acknowledged >= ended + GRACE_SECONDS
        late = summary["late"]
        self._expect(late <= overdue, f"{name}: {late} rewards late, but {overdue} sent late")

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
