"""The runs that are being played or still wait for rewards, by round."""

from collections.abc import Iterator

from msgspec import Struct

from stream_agent.policies.base import Preview
from stream_agent.policies.hct_auto.rounds import Role, SiteRun

MAX_OPEN_ROUNDS = 16
"""Past this, the oldest round is learned from as it stands."""
_IMPOSED_RUNS = 24


class RoundSchedule(Struct, dict=True):
    """`rounds` come oldest first. The last holds only its opening runs, as no more is planned.

    Runs of settings that were imposed make up rounds of their own, and have tickets below 0.
    """

    rounds: list[list[SiteRun]]
    ticket: int = -1
    """The run that is being played, of which `left` steps are still to be handed out."""
    left: int = 0
    step: int = 0
    imposed: list[SiteRun] = []
    imposed_runs: int = 0
    previews: list[Preview] = []
    """For the round that is about to be planned."""

    def __post_init__(self) -> None:
        self.runs = {run.ticket: run for runs in (*self.rounds, self.imposed) for run in runs}

    @property
    def pending(self) -> int:
        """The steps that are planned or played, and have not come back."""
        return sum(run.length - run.closed for run in self.runs.values())

    @property
    def is_played_out(self) -> bool:
        """Whether the next step needs a new plan."""
        return not self.left and self.ticket + 1 not in self.runs

    def extend(self, closing: list[SiteRun], opening: list[SiteRun]) -> None:
        """Plan the rest of this round and the start of the next. No other run may be due."""
        step = self.step
        for ticket, run in enumerate(closing + opening, self.ticket + 1):
            run.ticket, run.start = ticket, step
            self.runs[ticket] = run
            step += run.length
        self.rounds[-1] += closing
        self.rounds.append(opening)

    def impose(self, site: int, role: Role) -> int:
        """Add a step that was not planned, and return its ticket."""
        last = self.imposed[-1] if self.imposed else SiteRun(-1, 0, role)
        if (last.site, last.role) != (site, role) or last.start + last.length < self.step - 1:
            start = max(self.step, last.start + last.length)
            if len(self.imposed) >= _IMPOSED_RUNS:
                self._close_imposed()
            self.imposed_runs += 1
            last = SiteRun(site, 0, role, ticket=-1 - self.imposed_runs, start=start)
            self.imposed.append(last)
            self.runs[last.ticket] = last
        last.length += 1
        return last.ticket

    def cut(self) -> None:
        """Drop the steps that have not been handed out, so that the next one is planned afresh."""
        if self.left:
            self.runs[self.ticket].length -= self.left
            self.left = 0
        kept = [[run for run in runs if run.ticket <= self.ticket] for runs in self.rounds]
        self.rounds = [*filter(None, kept), []]
        self.__post_init__()

    def take_finished(self, up_to: float) -> Iterator[list[SiteRun]]:
        """Remove whole rounds only: the rewards that come first are seldom a fair sample.

        A round that began by the ticket `up_to` is taken as it stands.
        """
        self._close_imposed()
        played = self.rounds[:-1]
        overdue = len(self.rounds) - MAX_OPEN_ROUNDS
        del self.rounds[:-1]
        for index, runs in enumerate(played):
            if (
                index < overdue
                or runs[0].ticket <= up_to
                or all(run.closed == run.length for run in runs)
            ):
                for run in runs:
                    del self.runs[run.ticket]
                yield runs
            else:
                self.rounds.insert(-1, runs)

    def _close_imposed(self) -> None:
        if self.imposed:
            self.rounds.insert(0, self.imposed)
            self.imposed = []
