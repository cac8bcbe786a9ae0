"""Makes the kind of experiment that a spec, or what was stored, calls for."""

from typing import Any

from stream_agent.engine.experiment import Experiment
from stream_agent.engine.one_arm.experiment import OneArmExperiment
from stream_agent.engine.one_arm.numeric import NumericExperiment
from stream_agent.engine.one_arm.windowed import WindowedSearch
from stream_agent.engine.spec import Spec
from stream_agent.engine.split.experiment import SplitExperiment
from stream_agent.engine.state import ExperimentState, Image
from stream_agent.policies.base import BasePolicy
from stream_agent.policies.weights import SplitPolicy


def new_experiment(
    name: str, spec: Spec, kind: type[BasePolicy[Any, Any]] | None = None
) -> Experiment:
    """One that has yet to start. `kind` is a simulation's policy, in place of the spec's."""
    return renewed(spec, Image(ExperimentState(name)), kind)


def renewed(spec: Spec, image: Image, kind: type[BasePolicy[Any, Any]] | None = None) -> Experiment:
    """One with a new policy, that goes on from what an earlier experiment has left."""
    splits = spec.splits if kind is None else issubclass(kind, SplitPolicy)
    return _class(spec, splits)(spec, image, None, kind)


def reopened(spec: Spec, image: Image, version: int) -> Experiment:
    """One that was stored. Its policy need not be installed."""
    splits = image.state.split is not None
    return _class(spec, splits)(spec, image, version)


def _class(spec: Spec, splits: bool) -> type[Experiment]:
    if splits:
        return SplitExperiment
    if spec.arms:
        return OneArmExperiment
    return NumericExperiment if spec.objective is None else WindowedSearch
