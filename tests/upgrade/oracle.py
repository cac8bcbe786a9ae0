"""Prints the arms that policies choose next, with no worker. It runs under any version.

    python oracle.py < experiments.json

The input has what exported.py prints of each experiment, and a list of `calls`: ["choose", STEP],
["learn", STEP, REWARD] or ["abandon", STEP].
"""

import json
import sys

import msgspec

from stream_agent.policies.base import Choice
from stream_agent.policies.registry import policy_class
from stream_agent.policies.spaces import Arms, Box


def chosen(spec, state, choices, calls):
    space = Arms(tuple(spec["arms"])) if spec.get("arms") else msgspec.convert(spec, Box)
    kind = policy_class(spec.get("policy") or ("remix-auto" if spec.get("arms") else "hct-auto"))
    options = msgspec.convert(spec.get("options", {}), kind.options_type)
    policy = kind(space, options, 0, bytes.fromhex(state))
    choices = {int(step): Choice(*choice) for step, choice in choices.items()}
    for call, step, *reward in calls:
        if call == "choose":
            choices[step] = policy.choose()
            yield choices[step].arm
        else:
            getattr(policy, call)(choices.pop(step), *reward)


if __name__ == "__main__":
    experiments = json.load(sys.stdin)
    json.dump({name: list(chosen(**each)) for name, each in experiments.items()}, sys.stdout)
