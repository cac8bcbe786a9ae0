"""The learners, one algorithm a file. The names below are what a plug-in policy builds on."""

from stream_agent.policies.base import (
    ArmEstimate,
    ArmsReport,
    Choice,
    Leaf,
    NoOptions,
    Policy,
    TreeReport,
)
from stream_agent.policies.rng import Rng
from stream_agent.policies.spaces import Arm, Arms, Box, Parameter
from stream_agent.policies.weights import Split, SplitPolicy, Standing, Trials

__all__ = [
    "Arm",
    "ArmEstimate",
    "Arms",
    "ArmsReport",
    "Box",
    "Choice",
    "Leaf",
    "NoOptions",
    "Parameter",
    "Policy",
    "Rng",
    "Split",
    "SplitPolicy",
    "Standing",
    "TreeReport",
    "Trials",
]
