"""What the engine asks of a policy that splits each step's traffic among the arms."""

from abc import abstractmethod
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Struct

from stream_agent.policies.base import BasePolicy, OptionsT
from stream_agent.policies.spaces import Arms, Context

if TYPE_CHECKING:
    from stream_agent.policies.split.context.bulk import Tables

Moments: TypeAlias = tuple[int, float, float]
"""A count, a total and a sum of squares."""


class Trials(Struct, frozen=True, array_like=True, gc=False):
    """Results of one arm that were drawn alike. Each reward lies in [0, 1].

    With a `count` of 0, `total` corrects trials that came earlier, and may be negative.
    """

    arm: str
    count: int
    total: float
    squares: float
    """The sum of the rewards' squares. Where it is not known, it is the most that it could be."""
    probability: float | None = None
    """The chance with which each was given this arm, if that is known."""
    age: float | None = 0.0
    """How many normal steps ago they were played. None is history, which says nothing of now."""
    eligible: tuple[str, ...] | None = None
    """The arms that they could have been given, sorted. None is all of them."""
    context: Context | None = None
    step: int = 0
    """The number of the step in which they were played, or 0 if the engine does not know it."""
    bucket: int | None = None
    """Of their key's hash, if they were drawn by key. Only the engine's own sums need it."""
    measures: dict[str, Moments] | None = None
    """In the engine, trials with metrics have their sums here. A policy gets them one by one."""
    is_over_quota: bool = False
    """Their arm's stated quota was all but used up, so no policy is to blame the arm for them."""
    is_kept: bool = False
    """Their arm and its probability are those of an earlier draw."""


class Standing(Struct, frozen=True, gc=False):
    """How an arm ranks when the arms that hold the weight cannot be played.

    Against the best arm that can, its odds are exp(-((that arm's score - score) / doubt)²).
    """

    score: float
    doubt: float
    down: bool = False
    """An arm that is down gets its weight as probes, and never the traffic of a missing arm."""


class Split(Struct, frozen=True):
    """What a policy proposes, before the rollout, the guards and a pin are applied to it."""

    weights: dict[str, float]
    """A share for each eligible arm. They add up to 1."""
    expected: dict[str, float] = {}
    """The reward that each arm is expected to give now. Good guesses narrow the gain's interval."""
    model: dict[str, Any] | None = None
    """With features: what clients need to find the weights of a context."""
    contexts: Sequence[Context] = ()
    """With a model: some recent contexts, over which the engine holds the share guards."""
    tables: "Tables | None" = None
    """The model as arrays. Without them, the engine checks the model and reads them from it."""
    standings: dict[str, Standing] = {}
    """One for each eligible arm, or none at all, and then the arms rank by their weights."""
    newcomer: Standing | None = None
    """That of an arm which has no results yet. Without it, the others' standings are averaged."""
    load_bound: tuple[str, ...] = ()
    """The arms whose reward depends on their share. Each raises the alarm `load_dependent`."""
    ceilings: dict[str, float] = {}
    """With a model: the share of all traffic that some arms can bear. The engine holds them too."""
    slopes: dict[str, float] = {}
    """What each arm is expected to lose between no traffic and all of it. It widens the gain."""


class SplitPolicy(BasePolicy[Arms, OptionsT]):
    """Publishes weights, and learns from the results of any arm, whoever chose it.

    In each step the engine calls `observe` any number of times, then `advance`, then `split`.
    """

    space_type = Arms

    @abstractmethod
    def observe(self, trials: Sequence[Trials]) -> None:
        """Take results that have arrived during the step in force."""

    @abstractmethod
    def advance(self, elapsed: float) -> None:
        """End the step, which has lasted `elapsed` times as long as a normal one."""

    @abstractmethod
    def split(self, eligible: Set[str] | None = None) -> Split:
        """The weights for the next step. Changes no state."""

    def jumped(self, arm: str, count: int, total: float) -> bool:
        """Whether these newest results, not observed yet, plainly contradict what it expects.

        A timed step then ends early. It is asked often, so it must be cheap. Changes no state.
        """
        return False
