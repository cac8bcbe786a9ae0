"""Prints the arms that policies choose next, with no worker. It runs under either version.

    python oracle.py EXPORT < calls.json

EXPORT is a file that the release wrote, and is read here as plain MessagePack. The input has a list
of calls for each experiment: ["choose", STEP], ["learn", STEP, REWARD] or ["abandon", STEP].
"""

import json
import sys
from pathlib import Path

import msgspec

from stream_agent.policies.base import Choice
from stream_agent.policies.registry import build_policy, policy_class
from stream_agent.policies.spaces import Arms, Box

HEADER_BYTES = 14


def chosen(state, calls):
    spec = state["spec"]
    space = Arms(tuple(spec["arms"])) if spec["arms"] else msgspec.convert(spec, Box)
    name = spec["policy"] or ("remix-auto" if spec["arms"] else "hct-auto")
    policy = build_policy(policy_class(name), space, spec["options"], 0, state["policy"])
    choices = {decision[1]: Choice(*choice) for decision, choice, *_ in state["open_steps"]}
    for call, step, *reward in calls:
        if call == "choose":
            choices[step] = policy.choose()
            yield choices[step].arm
        else:
            getattr(policy, call)(choices.pop(step), *reward)


if __name__ == "__main__":
    export = msgspec.msgpack.decode(Path(sys.argv[1]).read_bytes()[HEADER_BYTES:])
    states = {state["name"]: state for state in export["experiments"]}
    calls = json.load(sys.stdin)
    json.dump({name: list(chosen(states[name], calls[name])) for name in calls}, sys.stdout)
