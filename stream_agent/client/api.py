"""The calls that users make, written once for every transport and both ways of waiting."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable, Mapping
from typing import Annotated, Any, Self, SupportsFloat, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from stream_agent.client import arguments
from stream_agent.client.decision import A, Context, Decision
from stream_agent.client.published import Published
from stream_agent.client.transport import Health, Transport
from stream_agent.errors import UserError
from stream_agent.protocol import limits
from stream_agent.protocol.draw import bucket_in, key_digest
from stream_agent.protocol.messages import Name, RequestMessage
from stream_agent.protocol.names import fitting_id

T = TypeVar("T")
Values: TypeAlias = SupportsFloat | Mapping[str, SupportsFloat | None]
"""A plain reward, or a value for each metric that is known."""
_Probability = Annotated[float, msgspec.Meta(gt=0, le=1)]
_Count = Annotated[int, msgspec.Meta(ge=1, le=limits.ARMS)]


class Api(ABC):
    """The calls that never wait, and the substance of those that do."""

    @abstractmethod
    def _here(self) -> Transport:
        """This process's transport."""

    def decision(
        self,
        experiment: str,
        default: A,
        *,
        key: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
        keep: Decision[Any] | str | None = None,
    ) -> Decision[A]:
        """What to play now, from memory: by the newest decision that is known, or the default.

        Args:
            key: Whose request it is. A key keeps its arm for as long as the weights stay.
            eligible: The only arms that this request can use, among them the default.
            context: This request's value of each feature.
            keep: The token of this user's earlier decision, whose arm is given again if it may be.
        """
        arguments.check_default(default)
        text = None if key is None else arguments.key_text(key)
        arms = None if eligible is None else arguments.eligible_arms(eligible, default)
        values = None if context is None else arguments.context_values(context)
        transport = self._here()
        published, is_overdue = transport.newest(experiment)
        decision = None if keep is None else _kept(experiment, published, keep, arms, values)
        # A request's decision is for that request alone.
        if decision is None and published and published.request_id is None:
            decision = published.play(transport.luck, text, arms, values, is_overdue)
        decision = decision or self._default(experiment, default, None, arms, values)
        return decision if text is None else _for_key(decision, text)

    def ranked(
        self,
        experiment: str,
        count: int,
        default: str,
        *,
        key: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
        keep: Decision[Any] | str | None = None,
    ) -> list[Decision[str]]:
        """Up to `count` different arms, for retries or for a slot of several items.

        The first is as `decision` gives it, and each later one is drawn among the arms that are
        left. Report a reward for those that you play, and nothing for the others.
        """
        arguments.checked(count, _Count, "the count")
        arguments.checked(default, Name, "the default")
        arms = None if eligible is None else arguments.eligible_arms(eligible, default)
        given = [
            self.decision(experiment, default, key=key, eligible=arms, context=context, keep=keep)
        ]
        transport, values = self._here(), given[0].context
        text = None if key is None else arguments.key_text(key)
        published = transport.peek(experiment)
        left = dict.fromkeys(arms or (published.arms if published else ()))
        while len(given) < count:
            left.pop(given[-1].arm, None)
            rest, decision = tuple(left), None
            if published and published.weights and published.request_id is None:
                decision = published.play(transport.luck, text, rest, values, False, len(given))
            if decision is None:
                if (arm := _last_resort(published, default, rest)) is None:
                    break
                decision = Decision(experiment, arm, eligible=rest, context=values)
            given.append(decision if text is None else _for_key(decision, text))
        return given

    def arms(self, experiment: str) -> list[str]:
        """The arms that the newest decision shows, which with weights is all of them."""
        published, _ = self._here().newest(experiment)
        return published.arms if published else []

    def played(
        self,
        experiment: str,
        arm: str,
        *,
        probability: float | None = None,
        key: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
    ) -> Decision[str]:
        """A choice of the caller's own, as a decision whose reward teaches a split experiment.

        Args:
            probability: The chance with which the caller's router chose this arm, if it knows.
            key: Whose request it is, if the router keeps users on their arms.
        """
        arguments.checked(arm, Name, "the arm")
        arguments.checked(probability, _Probability | None, "the probability")
        arms = None if eligible is None else arguments.eligible_arms(eligible, arm)
        values = None if context is None else arguments.context_values(context)
        own = Decision(
            experiment, arm, None, "own", None, probability, None, None, None, arms, values
        )
        own = own if key is None else _for_key(own, arguments.key_text(key))
        split, _ = self._here().newest(experiment)
        if split is None or split.request_id is not None or split.weights is None:
            return own
        return replace(
            own,
            step=split.step,
            best=split.best,
            time=split.time,
            weights=split.weights,
            eligible=split.known(arms),
        )

    def reward(self, decision: Decision[Any] | str, reward: Values, *, id: object = None) -> None:
        """Report what came of a decision, or of its `token`. It waits for no broker and no disk."""
        name = None if id is None else arguments.id_text(id, "the reward's id")
        self._here().report(arguments.decision_of(decision), arguments.result_of(reward), name)

    def amend(self, decision: Decision[Any] | str, metrics: Values, *, id: object = None) -> None:
        """Report what became known of a trial later. It is no new trial.

        A metric that comes with every reward, as a plain one does, is added to.
        """
        # It may have its trial's id. The worker tells them apart only if it has named metrics.
        if id is not None and not hasattr(metrics, "items"):
            id = fitting_id(arguments.id_text(id, "the amendment's id") + " amends")
        self.tally(decision, 0, metrics, id=id)

    def tally(
        self,
        decision: Decision[Any] | str,
        count: int,
        sum: Values,
        sum_of_squares: Values | None = None,
        *,
        id: object = None,
    ) -> None:
        """Report at once the rewards of `count` requests that all played this decision."""
        name = None if id is None else arguments.id_text(id, "the tally's id")
        tally = arguments.tally_of(count, sum, sum_of_squares)
        self._here().report(arguments.decision_of(decision), tally, name)

    def expose(self, decision: Decision[Any] | str, *, key: object = None) -> None:
        """Report that a decision was shown, which opens a trial for its key unless one is open.

        Args:
            key: In place of the decision's own key, or else of its request's id.
        """
        shown = arguments.decision_of(decision)
        digest = shown.digest
        if key is not None or (digest is None and shown.request_id is not None):
            text = arguments.key_text(shown.request_id if key is None else key)
            digest = key_digest(shown.experiment, text)
        if digest is None:
            raise UserError("`expose` needs a key: give one to `decision`, or here")
        self._here().report(shown, arguments.Keyed(digest), None)

    def track(
        self,
        experiment: str,
        key: object,
        metrics: Mapping[str, SupportsFloat | None],
        *,
        id: object = None,
    ) -> None:
        """Add amounts to the key's open trial, for metrics with a `window`. Any process may."""
        arguments.checked(experiment, Name, "experiment")
        if key is None:
            raise UserError("`track` needs the key that the decision was given")
        name = None if id is None else arguments.id_text(id, "the event's id")
        digest = key_digest(experiment, arguments.key_text(key))
        event = arguments.Keyed(digest, arguments.metric_values(metrics))
        self._here().report(Decision(experiment, ""), event, name)

    def discard(self, decision: Decision[Any] | str) -> None:
        """Report that a decision was not played, or failed through the caller's own fault."""
        self._here().report(arguments.decision_of(decision), None, None)

    def health(self) -> Health:
        return self._here().health()

    def unpaused(self, experiment: str, default: A, eligible: Iterable[str] | None = None) -> A:
        """The default or, if that is known to be paused, another arm that can be played."""
        if (published := self._here().peek(experiment)) is None:
            return default
        return published.unpaused(default, None if eligible is None else tuple(eligible))

    async def _next_decision(
        self, experiment: str, default: A, after: Decision[A] | None, timeout: float
    ) -> Decision[A]:
        arguments.check_default(default)
        transport = self._here()

        def has_come() -> bool:
            newest, _ = transport.newest(experiment)
            if newest is None or newest.request_id is not None:
                return False
            # By its time too, because an experiment that is made anew counts from 1 again.
            return after is None or (newest.step, newest.time) != (after.step, after.time)

        await transport.wait_until(experiment, has_come, timeout)
        return self.decision(experiment, default)

    async def _request(
        self,
        experiment: str,
        default: A,
        request_id: object,
        eligible: Iterable[str] | None,
        context: Mapping[str, object] | None,
        keep: object,
        timeout: float,
    ) -> Decision[A]:
        transport = self._here()
        arguments.check_default(default)
        arguments.checked(experiment, Name, "experiment")
        name = (
            transport.new_request_id()
            if request_id is None
            else arguments.id_text(request_id, "request_id")
        )
        arms = None if eligible is None else arguments.eligible_arms(eligible, default)
        values = None if context is None else arguments.context_values(context)
        if keep and (
            kept := _kept(experiment, transport.newest(experiment)[0], keep, arms, values)
        ):
            return kept
        value = arguments.message_value(
            RequestMessage(name, experiment, list(arms) if arms else None, values or None),
            "the request",
        )
        if (answer := await transport.ask(experiment, name, value, timeout)) is None:
            return self._default(experiment, default, name, arms, values)
        return answer.answer(arms, values)

    def _default(
        self,
        experiment: str,
        default: A,
        request_id: str | None,
        eligible: tuple[str, ...] | None,
        context: Context | None,
    ) -> Decision[A]:
        self._here().count_default()
        arm = self.unpaused(experiment, default, eligible)
        return Decision(experiment, arm, request_id=request_id, eligible=eligible, context=context)


class AsyncApi(Api):
    """The calls that may wait, as coroutines."""

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self, timeout: float = 5.0) -> None:
        """Wait for the newest decisions, the first fault or the timeout, whichever comes first."""
        await self._here().start(timeout)

    async def close(self, timeout: float = 5.0) -> None:
        """Wait up to `timeout` for buffered rewards to be stored, drop the rest, and stop."""
        await self._here().close(timeout)

    async def flush(self, timeout: float = 5.0) -> bool:
        """Wait until the rewards reported so far are stored. False if the timeout came first."""
        return await self._here().flush(timeout)

    async def next_decision(
        self, experiment: str, default: A, *, after: Decision[A] | None = None, timeout: float = 5.0
    ) -> Decision[A]:
        """Wait for a decision of another step than `after`. At the timeout, it is as `decision`."""
        return await self._next_decision(experiment, default, after, timeout)

    async def request(
        self,
        experiment: str,
        default: A,
        *,
        request_id: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
        keep: Decision[Any] | str | None = None,
        timeout: float = 1.0,
    ) -> Decision[A]:
        """Ask for a decision of one's own, from an experiment with `step.on_request`.

        It is the default after `timeout`, and at once while Kafka or the agent is known to be down.
        """
        return await self._request(
            experiment, default, request_id, eligible, context, keep, timeout
        )


class BlockingApi(Api):
    """The calls that may wait, for threads."""

    @abstractmethod
    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T: ...

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self, timeout: float = 5.0) -> None:
        """Wait for the newest decisions, the first fault or the timeout, whichever comes first."""
        self._wait(self._here().start(timeout))

    def close(self, timeout: float = 5.0) -> None:
        """Wait up to `timeout` for buffered rewards to be stored, drop the rest, and stop."""
        self._wait(self._here().close(timeout))

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until the rewards reported so far are stored. False if the timeout came first."""
        return self._wait(self._here().flush(timeout))

    def next_decision(
        self, experiment: str, default: A, *, after: Decision[A] | None = None, timeout: float = 5.0
    ) -> Decision[A]:
        """Wait for a decision of another step than `after`. At the timeout, it is as `decision`."""
        return self._wait(self._next_decision(experiment, default, after, timeout))

    def request(
        self,
        experiment: str,
        default: A,
        *,
        request_id: object = None,
        eligible: Iterable[str] | None = None,
        context: Mapping[str, object] | None = None,
        keep: Decision[Any] | str | None = None,
        timeout: float = 1.0,
    ) -> Decision[A]:
        """Ask for a decision of one's own, from an experiment with `step.on_request`.

        It is the default after `timeout`, and at once while Kafka or the agent is known to be down.
        """
        return self._wait(
            self._request(experiment, default, request_id, eligible, context, keep, timeout)
        )


def _for_key(decision: Decision[A], key: str) -> Decision[A]:
    digest = key_digest(decision.experiment, key)
    is_drawn = decision.weights is not None or decision.reason in ("own", "kept")
    return replace(decision, digest=digest, bucket=bucket_in(digest) if is_drawn else None)


def _kept(
    experiment: str,
    published: Published | None,
    keep: object,
    eligible: tuple[str, ...] | None,
    context: Context | None,
) -> Decision[Any] | None:
    earlier = arguments.earlier_of(keep, experiment)
    if earlier is None or not (eligible is None or earlier.arm in eligible):
        return None
    if published:
        return published.keep(earlier, eligible, context)
    # While the agent cannot be reached, users still keep what they had.
    return replace(
        earlier,
        step=None,
        reason="kept",
        request_id=None,
        weights=None,
        eligible=eligible,
        context=context,
    )


def _last_resort(published: Published | None, default: str, arms: tuple[str, ...]) -> str | None:
    """Where the agent has no say: the default, then the caller's order, and a paused arm last."""
    paused = published.paused if published else ()
    allowed = [arm for arm in arms if not (published and published.is_barred(arm))]
    return min(allowed, key=lambda arm: (arm in paused, arm != default), default=None)


def at_once(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, and so needs no loop."""
    try:
        coroutine.send(None)
    except StopIteration as returned:
        result: T = returned.value
        return result
    raise RuntimeError("a call that has no event loop has tried to wait")
