"""Faust as its guide has it: a Record, a Table and `topic.send`, at least once."""

import sys

import faust

from benchmarks.stream.jobs.learner import learn, new_state


class Reward(faust.Record):
    experiment: str
    reward: float


def main(servers: str, name: str, per_step: int, commit_seconds: float, directory: str) -> None:
    app = faust.App(
        name,
        broker=f"kafka://{servers}",
        datadir=directory,
        web_enabled=False,
        topic_partitions=4,
        broker_commit_interval=commit_seconds,
    )
    decisions = app.topic(f"{name}.decisions")
    states = app.Table("states", default=new_state)

    @app.agent(app.topic(f"{name}.rewards", value_type=Reward))
    async def decide(rewards: faust.StreamT[Reward]) -> None:
        async for reward in rewards:
            state = states[reward.experiment]
            decision = learn(reward.experiment, state, reward.reward, per_step)
            states[reward.experiment] = state
            if decision is not None:
                await decisions.send(key=reward.experiment, value=decision)

    # Below "warn", Faust's spinner does not turn on debug logging.
    faust.Worker(app, loglevel="info", quiet=True).execute_from_commandline()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), sys.argv[5])
