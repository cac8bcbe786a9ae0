"""Prints the policies in an export, for oracle.py. It runs under the release that wrote the file.

python exported.py EXPORT
"""

import json
import sys
from pathlib import Path

import msgspec

HEADER_BYTES = 14


def format_1(path):
    for each in msgspec.msgpack.decode(path.read_bytes()[HEADER_BYTES:])["experiments"]:
        choices = {decision[1]: choice for decision, choice, *_ in each["open_steps"]}
        yield each["name"], each["spec"], each["policy"], choices


def format_2(path):
    from stream_agent.admin.transfer.export_file import read_backup

    for each in read_backup(path).experiments:
        learner = each.open(each.name).learner
        choices = {step.decision.step: step.choice for step in each.image.steps}
        yield each.name, msgspec.to_builtins(learner.spec), learner.policy.snapshot(), choices


if __name__ == "__main__":
    export = Path(sys.argv[1])
    read = {1: format_1, 2: format_2}[int.from_bytes(export.read_bytes()[4:6])]
    policies = {
        name: {"spec": spec, "state": state.hex(), "choices": msgspec.to_builtins(choices)}
        for name, spec, state, choices in read(export)
    }
    json.dump(policies, sys.stdout)
