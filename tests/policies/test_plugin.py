import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture
def python_with_plugin(tmp_path):
    """Runs Python with the metadata that an installer writes for the example on its path."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / "epsilon_greedy-1.0.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    [(group, points)] = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(EXAMPLE)])}

    def run(code):
        command = [sys.executable, "-B", "-c", code]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.mark.slow
def test_a_plugin_is_found_by_entry_point_and_passes_the_suite_without_pytest(python_with_plugin):
    output = python_with_plugin("""
import sys
from stream_agent.policies.conformance import check_policy
from stream_agent.policies.registry import policy_class

kind = policy_class("epsilon-greedy")
check_policy(kind, {"epsilon": 0.2})
check_policy(policy_class("softmax"))
print(kind.__module__, "pytest" in sys.modules)
""")
    assert output == "epsilon_greedy False"
