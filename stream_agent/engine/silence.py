"""Tells a step that earned no reward from a pipeline that delivers none."""

from msgspec import Struct

# A lone failing arm can leave a few steps in a row unanswered; a broken pipeline leaves them all.
_UNHEARD_STEPS = 3
_STEPS_SINCE_REWARD = 20


class Silence(Struct, array_like=True, gc=False):
    """When rewards last arrived, and how many steps have settled unheard since."""

    heard_at: int | None = None
    heard_step: int = 0
    unheard: int = 0

    def hear(self, now: int, newest_step: int) -> bool:
        """Note that a reward arrived. True if it ends a silence."""
        was_silent = self.unheard >= _UNHEARD_STEPS
        self.heard_at, self.heard_step, self.unheard = now, newest_step, 0
        return was_silent

    def blames_arm(self, ended: int, grace: int, newest_step: int) -> bool:
        """Whether other rewards were arriving while a step, now settling empty, waited for its own.

        They were not if none came after it ended, or if they stopped in the first half of its
        grace although steps went on starting.
        """
        if self.heard_at is None or self.heard_at < ended:
            self.unheard += 1
            return False
        stopped_early = self.heard_at < ended + grace // 2
        return not (stopped_early and newest_step - self.heard_step >= _STEPS_SINCE_REWARD)
