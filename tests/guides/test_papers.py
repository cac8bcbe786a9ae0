import random
import runpy

from stream_agent.embedded import Agent
from tests.guides.page import ROOT


def test_the_readmes_papers_find_the_best_route_and_a_better_opening():
    random.seed(1)
    play = runpy.run_path(ROOT / "examples" / "papers.py")["play"]

    with Agent(ROOT / "examples" / "papers.toml", clock=lambda: 0.0) as agent:
        route, throttle = play(agent)

    assert route == "south"
    assert 0.5 < throttle["opening"] < 0.9  # Nearer to 0.7 than the default is.
