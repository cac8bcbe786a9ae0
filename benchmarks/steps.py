"""What a `split` step costs the engine itself, and what the policy adds to that.

    python -m benchmarks.steps

A step is timed from the end of its batch: closing it, the journal's entry and the decision's
message. A busy step has one reward for each arm. Each figure is the quickest tenth of the steps.
"""

import json
import time
from contextlib import nullcontext
from unittest.mock import patch

from stream_agent.config.file import parse_config
from stream_agent.engine.catalog import Catalog
from stream_agent.engine.events import Effects, Reward
from stream_agent.ingest.wire.encode import decision_value
from stream_agent.policies import Split
from stream_agent.policies.registry import policy_class
from stream_agent.store.ledger import Writes
from stream_agent.store.restore import Restorer

WARM_UP = 35
"""Steps, after which one settles for each that begins."""


def without_the_policy(names):
    """For as long as this lasts, `split` does no work and proposes an even split."""
    even = Split(dict.fromkeys(names, 1 / len(names)), dict.fromkeys(names, 0.5123456789))
    answers = {"observe": None, "advance": None, "jumped": False, "split": even, "best": names[0]}
    answers["snapshot"] = bytes(2000)
    methods = {name: lambda *_, answer=answer: answer for name, answer in answers.items()}
    return patch.multiple(policy_class("split"), **methods)


def microseconds(names, experiments, steps, is_busy):
    tables = (f"[experiments.e{n}]\narms = {json.dumps(names)}" for n in range(experiments))
    config, ledger = parse_config("\n".join(tables), {}), Restorer("memory", experiments).finish()
    out, roster, times = Effects(1_767_607_200_000), ledger.roster, []
    list(ledger.adopt(Catalog(config.experiments), config.limits, lambda _: True, out))
    list(ledger.write(out, Writes(), whole=True))
    for step in range(WARM_UP + steps):
        out = Effects(out.now + 1000)
        for name, experiment in roster.active.items() if is_busy else ():
            for arm in names:
                drawn = {"step": experiment.state.step, "arm": arm, "probability": 1 / len(names)}
                roster.accept(Reward(name, float(step % 2), out.now, **drawn), out)
        started = time.process_time()
        roster.finish(out.now, out)
        list(ledger.write(out, Writes(), whole=False))
        list(map(decision_value, out.to_publish()))
        times.append(time.process_time() - started)
    return sorted(times[WARM_UP:])[steps // 10] / experiments * 1e6


def main():
    print(f"{'Arms':>5}  {'Timed':<12}{'Busy, µs':>10}{'Idle, µs':>10}")
    for arms, experiments, steps in (5, 20, 100), (100, 1, 20), (1000, 1, 10):
        names = [f"a{number}" for number in range(arms)]
        for label, policy in (
            ("the engine", without_the_policy(names)),
            ("and policy", nullcontext()),
        ):
            with policy:
                busy, idle = (microseconds(names, experiments, steps, b) for b in (True, False))
            print(f"{arms:>5}  {label:<12}{busy:>10,.0f}{idle:>10,.0f}", flush=True)


if __name__ == "__main__":
    main()
