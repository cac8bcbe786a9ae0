"""The experiments of a run, made so that a reader can tell what each record must bring about.

An experiment's name starts with its kind:

chain      One reward a step, in order. A lost one stops the chain, and a doubled one is late.
counted    QUOTA rewards a step, from any topic and partition. None can be late.
timed      Servers that follow the newest decision, and name its step and arm.
requested  A decision for each request, some of which are repeated, and a reward for each decision.
steered    Its steps change only by command.
split      Single rewards and tallies for any arm, many of them for steps that are long past.
client     Played by the Python client, with far more rewards under way than ids are remembered,
           or by the short-lived programs of job.py.
sourced    Its rewards are made of Avro events, whose registry misbehaves at times.
brittle    A chain whose plug-in policy is broken at times.
costly     A chain that gets bursts of rewards, each of which its plug-in policy is slow to learn.
joined     Exposures, some repeated, and later orders for their keys, each on any topic.
"""

ARMS = ["a", "b", "c"]
QUOTA = 50
GRACE_SECONDS = 2
COST_SECONDS = 0.01
COSTLY_BURST = 400


def tables(broken_by, registry_url, payments_topic):
    """The brittle policy raises while the file `broken_by` exists."""
    return f"""
[limits]
metric_series = 0
[experiments."chain.unnamed.*"]
arms = {ARMS}
[experiments."chain.auto.*"]
arms = {ARMS}
policy = "remix-auto"
[experiments."chain.tracker.*"]
arms = {ARMS}
policy = "tracker"
[experiments."chain.paper.*"]
arms = {ARMS}
policy = "remix-ucb"
[experiments."chain.price.*"]
parameters = {{ price = {{ min = 1, max = 20 }} }}
[experiments."chain.tree.*"]
parameters = {{ x = {{ min = 0, max = 1 }} }}
policy = "hct"
[experiments."counted.*"]
arms = {ARMS}
policy = "remix-auto"
step = {{ rewards = {QUOTA} }}
[experiments."requested.*"]
arms = {ARMS}
policy = "remix-auto"
step = {{ on_request = true, grace_seconds = {GRACE_SECONDS} }}
[experiments.steered]
arms = {ARMS}
policy = "remix-auto"
[experiments."timed.0"]
arms = {ARMS}
policy = "remix-auto"
step = {{ seconds = 1, grace_seconds = {GRACE_SECONDS} }}
[experiments."timed.1"]
parameters = {{ price = {{ min = 1, max = 20 }} }}
step = {{ seconds = 1, rewards = 100, grace_seconds = {GRACE_SECONDS} }}
[experiments."split.timed"]
arms = {ARMS}
policy = "split"
[experiments."split.counted"]
arms = {ARMS}
policy = "split"
step = {{ rewards = {QUOTA} }}
[experiments."client.split"]
arms = {ARMS}
policy = "split"
remember_ids = 100
[experiments."client.single"]
arms = {ARMS}
policy = "remix-auto"
step = {{ seconds = 86400, rewards = 500, grace_seconds = 86400 }}
remember_ids = 100
[experiments."client.*"]
arms = {ARMS}
policy = "split"
step = {{ rewards = 500 }}
[experiments.sourced]
arms = {ARMS}
policy = "split"
step = {{ rewards = {QUOTA} }}
[sources.payments]
topic = "{payments_topic}"
format = "avro"
start = "beginning"
experiment = "sourced"
arm = "value.psp"
reward = "value.margin"
[schema_registry]
url = "{registry_url}"
[experiments.brittle]
arms = {ARMS}
policy = "troubled"
options = {{ broken_by = "{broken_by}" }}
[experiments."{COSTLY}"]
arms = {ARMS}
policy = "troubled"
options = {{ seconds = {COST_SECONDS} }}
"""


JOINED = "joined"
JOINED_TABLE = f"""
[experiments.{JOINED}]
arms = {ARMS}
maximize = "revenue"
metrics = {{ revenue = {{ window = "1d" }}, errors = {{ window = "2s" }} }}
step = {{ grace_seconds = {GRACE_SECONDS} }}
"""
"""The earlier release could not read it. The windows of `errors` close during the run."""

# Between them they cover every home partition.
CHAINS = [
    f"chain.{kind}.{n}" for n in (0, 1) for kind in ("auto", "tracker", "paper", "price", "tree")
]
BRITTLE = "brittle"
RELEASED_CHAINS = [*CHAINS[:5], BRITTLE, "chain.unnamed.0"]
"""These start on the earlier release, which gives the last of them remix-auto for good."""
IMPROVING_CHAINS = ["chain.auto.0", "chain.tracker.0", "chain.price.0"]
"""Their policies may have improved since the release, and would choose differently."""
COUNTED = [f"counted.{n}" for n in range(24)]
REQUESTED = ["requested.0", "requested.1"]
TIMED = ["timed.0", "timed.1"]
SPLIT = ["split.timed", "split.counted"]
CLIENT = ["client.split", "client.single"]
# It shares its home partition with timed.0.
COSTLY = "costly.1"
BAD = b"not a reward"
JOBS = ["cold", "early", "fork"]
PAYMENTS = "payments"
"""The role of the source's topic."""
MALFORMED = ["\0\N{GRINNING FACE} is no id".encode(), b"\0\0\0\0\1\x7ecut short", b"no header"]
