"""Tells a step that earned no reward from a pipeline that delivers none."""

from itertools import takewhile

from msgspec import Struct

from stream_agent.engine.steps import OpenSteps, Step

# A lone failing arm can leave a few steps in a row unanswered; a broken pipeline leaves them all.
_UNHEARD_STEPS = 3
_STEPS_SINCE_REWARD = 20


class Silence(Struct, array_like=True, gc=False):
    """When the newest accepted reward was sent, and how many steps have gone unheard since."""

    heard_at: int = 0
    heard_step: int = 0
    unheard: int = 0

    def hear(self, sent: int, own: Step, steps: OpenSteps, grace: int, newest: int) -> None:
        """Note an accepted reward, and excuse the open steps that fell in a silence before it."""
        if sent > self.heard_at + grace:
            # Steps that were past their deadline by then, and only wait for the watermark.
            for step in steps:
                if step.ended is None or step.ended + grace >= sent:
                    break
                if step.ended > self.heard_at and not step.excused:
                    step.excused = True
                    steps.touch(step)
                    self.unheard += 1
        if self.unheard >= _UNHEARD_STEPS:
            for step in takewhile(lambda step: step is not own, steps):
                step.excused = True
                steps.touch(step)
        self.heard_at, self.heard_step, self.unheard = max(sent, self.heard_at), newest, 0

    def rewind(self, now: int) -> None:
        self.heard_at = min(now, self.heard_at)

    def blames_arm(self, step: Step, grace: int, newest: int) -> bool:
        """Whether other rewards were arriving while a step, now settling empty, waited for its own.

        They were not if none came after it ended, or if they stopped in the first half of its
        grace although steps went on starting.
        """
        if step.excused or step.ended is None:
            return False
        if self.heard_at < step.ended:
            self.unheard += 1
            return False
        stopped_early = self.heard_at < step.ended + grace // 2
        return not (stopped_early and newest - self.heard_step >= _STEPS_SINCE_REWARD)
