"""Runs faults against workers on three Kafka nodes, and prints the totals: `make faults`."""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.faults.experiments import JOBS
from tests.faults.faults import QUOTAS, Faults
from tests.faults.judge import Judge
from tests.faults.payments import MISBEHAVIOURS
from tests.faults.rig import ProxiedCluster, Rig
from tests.faults.wrapper import POINTS
from tests.support.deployment import Deployment

AT_POINTS = [(name, point) for name in ("kill_at", "freeze_at") for point in POINTS]
_OTHERS = {
    "kill": 5,
    "kill_in_handover": 2,
    "freeze": 2,
    "join": 2,
    "leave": 4,
    "cut_connections": 5,
    "cut_past_the_session": 1,
    "lose_reply_to_write": 4,
    "lose_reply_to_commit": 4,
    "delay_commit": 4,
    "restart_broker": 1,
    "lose_leader": 1,
    "lose_every_broker": 1,
    "recover_from_compacted_state": 1,
    "add_partitions": 2,
    "set_clock ahead": 2,
    "set_clock back": 1,
    "break_plugin": 1,
    "costly_batch": 2,
    "delay_clients_write": 3,
    "move_brokers": 2,
    "freeze_brokers": 1,
    "renew_topic watched": 1,
    "renew_topic unwatched": 1,
    **{f"run_job {how}": 1 for how in JOBS},
    **{f"throttle {quota}": 1 for quota in QUOTAS},
    **{f"upset_registry {how}": 1 for how in MISBEHAVIOURS},
}
DECK = AT_POINTS + [tuple(name.split()) for name, count in _OTHERS.items() for _ in range(count)]
_OVERLAP = 0.7


def run(directory, plan, *, seed, rate, workers=2, report=print):
    """Upgrade from the earlier release, and then strike each fault that `plan(rig)` yields.

    Returns the faults that were struck, and the evidence.
    """
    chance, struck = random.Random(seed), []
    with (
        ProxiedCluster(directory) as cluster,
        cluster.proxy,
        Deployment(cluster.bootstrap_servers, directory) as app,
        Rig(
            app, workers=workers, rate=rate, seed=seed, servers=cluster.proxy.servers, released=True
        ) as rig,
    ):
        faults = Faults(rig, cluster, chance)
        for fault in itertools.chain([("upgrade",)], plan(rig)):
            started = time.monotonic()
            faults.strike(*fault)
            # Otherwise the next fault falls into this one's recovery, or its backlog.
            if chance.random() > _OVERLAP:
                rig.wait_for_progress()
            struck.append(fault)
            seconds = time.monotonic() - started
            report(f"{len(struck):4} {rig.traffic.rewards:9,} {seconds:5.1f} s  {' '.join(fault)}")
        rig.wait_for_progress()
        return struck, rig.evidence()


def shuffled_decks(deck, seed, faults, rewards):
    """Every fault in turn, again and again, until there have been enough faults and rewards.

    Ctrl-C ends it early, still with a verdict. A second one does not wait for that.
    """

    def plan(rig):
        signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.SIG_DFL))
        chance = random.Random(seed)
        decks = (chance.sample(deck, len(deck)) for _ in itertools.count())
        for number, fault in enumerate(itertools.chain.from_iterable(decks)):
            interrupted = signal.getsignal(signal.SIGINT) == signal.SIG_DFL
            if interrupted or (number >= faults and rig.traffic.rewards >= rewards):
                return
            yield fault

    return plan


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=2 * len(DECK), help="at least this many")
    parser.add_argument("--rewards", type=int, default=400_000, help="at least this many")
    parser.add_argument("--rate", type=int, default=700, help="rewards a second")
    parser.add_argument("--workers", type=int, default=2, choices=[1, 2, 3])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--only", nargs="+", choices=sorted({name for name, *_ in DECK}), metavar="FAULT"
    )
    options = parser.parse_args()
    deck = [fault for fault in DECK if not options.only or fault[0] in options.only]
    directory, started = Path(tempfile.mkdtemp(prefix="stream-agent-faults-")), time.monotonic()
    print(f"Logs are in {directory}, which stays if the run fails.", flush=True)
    with (directory / "faults.log").open("w", buffering=1) as log:
        outputs = [log, sys.stderr] if sys.stderr.isatty() else [log]
        struck, evidence = run(
            directory,
            shuffled_decks(deck, options.seed, options.faults, options.rewards),
            seed=options.seed,
            rate=options.rate,
            workers=options.workers,
            report=lambda line: [print(line, file=output) for output in outputs],
        )
    verdict = Judge(evidence).verdict()
    print(f"{len(struck)} faults in {time.monotonic() - started:.0f} s, seed {options.seed}")
    for name, count in Counter(fault[0] for fault in struck).most_common():
        print(f"{count:11}  {name.replace('_', ' ')}")
    print("Totals")
    for name, count in vars(verdict).items():
        if name != "problems":
            print(f"{count:11,}  {name.replace('_', ' ')}")
    if verdict.problems:
        sys.exit("\n".join(["FAILED", *verdict.problems]))
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
