"""What a user would build instead: Quix Streams with exactly-once state, and river's UCB."""

import sys

from quixstreams import Application, State

from benchmarks.stream.jobs.learner import learn, new_state


def main(servers: str, name: str, per_step: int, commit_seconds: float, directory: str) -> None:
    app = Application(
        broker_address=servers,
        consumer_group=name,
        processing_guarantee="exactly-once",
        auto_offset_reset="earliest",
        commit_interval=commit_seconds,
        consumer_poll_timeout=min(1.0, commit_seconds),
        state_dir=directory,
        loglevel="WARNING",
    )

    def decide(reward: dict, store: State) -> dict | None:
        state = store.get("state") or new_state()
        decision = learn(reward["experiment"], state, reward["reward"], per_step)
        store.set("state", state)
        return decision

    rewards = app.dataframe(app.topic(f"{name}.rewards"))
    decisions = rewards.apply(decide, stateful=True).filter(lambda value: value is not None)
    decisions.to_topic(app.topic(f"{name}.decisions"))
    app.run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), sys.argv[5])
