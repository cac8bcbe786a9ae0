"""Named checks that every policy must pass, ours or another package's. They need no test runner.

>>> from stream_agent.policies.papers.hct import Hct
>>> checks(Hct)["restore_changes_no_choice"]()
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stream_agent.policies.base import BasePolicy, Policy
from stream_agent.policies.conformance.live import live_checks
from stream_agent.policies.conformance.one_arm import ONE_ARM_CHECKS
from stream_agent.policies.conformance.rig import Check, ConformanceError, Subject, require
from stream_agent.policies.conformance.split import SPLIT_CHECKS

__all__ = ["ConformanceError", "check_policy", "checks"]


def checks(
    kind: type[BasePolicy[Any, Any]],
    options: Mapping[str, Any] | None = None,
    advised: bool = False,
) -> dict[str, Callable[[], None]]:
    """The checks that apply to a Policy or a SplitPolicy, by name. They raise ConformanceError.

    The checks bring their own arms and parameters, so `options` must not depend on those.
    `advised` adds checks of good behaviour that are no part of the contract.
    """
    subject = Subject(kind, options or {})
    if issubclass(kind, Policy):
        suite = [*ONE_ARM_CHECKS[kind.space_type], *live_checks(kind, advised)]
    else:
        suite = SPLIT_CHECKS
    return {check.__name__.lstrip("_"): partial(_run, check, subject) for check in suite}


def check_policy(
    kind: type[BasePolicy[Any, Any]],
    options: Mapping[str, Any] | None = None,
    advised: bool = False,
) -> None:
    """Run every check. Raises one ConformanceError that lists all that fail."""
    failures = []
    for check in checks(kind, options, advised).values():
        try:
            check()
        except ConformanceError as error:
            failures.append(str(error))
    require(not failures, "\n".join([f"{kind.__name__} fails these checks:", *failures]))


def _run(check: Check, subject: Subject) -> None:
    try:
        check(subject)
    except Exception as error:
        cause = error if isinstance(error, ConformanceError) else f"raised {error!r}"
        raise ConformanceError(f"{check.__name__.lstrip('_')}: {cause}") from error
