"""Makes one arm's trials wait for its stragglers, where those are its failures, as timeouts are.

What arrives in a step is then new successes and old failures. So the arm looks perfect whenever its
share rises, and dead whenever it falls. Its trials are therefore put together by when they were
played, and read once the stragglers are due. They are read as they come only when that is the news:
when prompt trials fail too, and while the arm is dead.
"""

from math import exp, sqrt

from msgspec import Struct, field

from stream_agent.policies.split.model.scale import Reading, moments

_LEAST_BIAS, _PLAIN_Z = 0.03, 5.0
"""They must lower the arm's mean by this share of a reward's deviation, and beyond luck."""

_TROUBLE_Z, _SLACK = 5.0, 0.25
"""Prompt trials tell of trouble once a run of them lies so many standard errors below the mean.

A run ends when it is within the second, in deviations of one reward.
"""

_DEAD, _RECENT_TRIALS = 0.1, 8.0
"""An arm is dead while fewer than this share of its last so many trials are any good."""

_COHORTS = 24
_MEMORY = 1000.0
"""In steps, besides eight times the wait."""


class Cohort(Struct, array_like=True, gc=False):
    """The trials that were played until `end`, and their probabilities as far as they are known."""

    end: float
    trials: Reading = field(default_factory=Reading)
    chances: Reading = field(default_factory=Reading)


class Stragglers(Struct, array_like=True):
    """One arm's, from its first straggler on. Times are in steps."""

    prompt: Reading = field(default_factory=Reading)
    late: Reading = field(default_factory=Reading)
    ages: Reading = field(default_factory=Reading)
    """Of the late ones."""
    recent: Reading = field(default_factory=Reading)
    """The trials of its last ripe cohorts."""
    run: Reading = field(default_factory=Reading)
    held: list[Cohort] = []
    held_from: float = 0.0
    direct_until: float = 0.0
    is_waiting: bool = False
    """Whether its cohorts are read, in place of its trials as they come."""

    def add(
        self, trials: Reading, chance: float | None, age: float, clock: float, *, is_late: bool
    ) -> bool:
        """True if the trials are to be read with their cohort, and not now."""
        count = trials.count
        (self.late if is_late else self.prompt).add(count, trials.total, trials.squares)
        if is_late:
            self.ages.add(count, count * age, count * age * age)
        if not self.held or (played := clock - age) < self.held_from - 0.5:
            return False
        cohort = next((each for each in self.held if played + 0.5 <= each.end), self.held[-1])
        cohort.trials.add(count, trials.total, trials.squares)
        if chance:
            cohort.chances.add(count, count * chance, 0.0)
        if not is_late and self._tells_of_trouble(trials):
            self.direct_until, self.is_waiting = clock + self._wait(), False
        return self.is_waiting

    def pass_time(self, elapsed: float, clock: float) -> list[Cohort]:
        """Gives the cohorts that are to be read now."""
        wait, ripe = self._wait(), []
        if not self._matter():
            ripe, self.held = self.held, []
        elif not self.held:
            self.held, self.held_from = [Cohort(clock + 1)], clock
            self.direct_until = clock + wait
        elif self.held[-1].end <= clock + 0.5:
            self.held.append(Cohort(clock + max(1.0, wait / _COHORTS)))
        while self.held and self.held[0].end <= clock - wait:
            ripe.append(cohort := self.held.pop(0))
            self.held_from, trials = cohort.end, cohort.trials
            self.recent = self.recent.times(exp(-trials.count / _RECENT_TRIALS))
            self.recent.add(trials.count, trials.total, 0.0)
        if self.held and self._is_dead():
            self.direct_until = clock + wait
        kept = exp(-elapsed / (_MEMORY + 8 * wait))
        self.prompt, self.late, self.ages = (
            each.times(kept) for each in (self.prompt, self.late, self.ages)
        )
        was_waiting, self.is_waiting = (
            self.is_waiting,
            bool(self.held) and clock > self.direct_until,
        )
        return ripe if was_waiting else []

    def _wait(self) -> float:
        mean, deviation = moments(self.ages)
        return mean + 2 * deviation + 1

    def _matter(self) -> bool:
        prompt, late = self.prompt, self.late
        if min(prompt.count, late.count) < 1:
            return False
        mean, deviation = moments(prompt, late)
        bias = prompt.total / prompt.count - mean
        error = sqrt(late.count / prompt.count / (prompt.count + late.count))
        return bias > deviation * max(_LEAST_BIAS, _PLAIN_Z * error)

    def _is_dead(self) -> bool:
        """Then a prompt success is news of its return. While some succeed, it is not."""
        recent, prompt, late = (moments(each)[0] for each in (self.recent, self.prompt, self.late))
        return self.recent.count > 0 and recent - late < _DEAD * (prompt - late)

    def _tells_of_trouble(self, trials: Reading) -> bool:
        run, (mean, deviation) = self.run, moments(self.prompt, self.late)
        run.add(trials.count, trials.total, 0.0)
        lack = mean * run.count - run.total
        is_plain = lack > _TROUBLE_Z * deviation * sqrt(run.count)
        if is_plain or lack < _SLACK * deviation * run.count:
            self.run = Reading()
        return is_plain
