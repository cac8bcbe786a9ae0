"""Takes the client's files from the repository, or from the sdist into which it has copied them."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ClientFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        source = here if (here / "PKG-INFO").exists() else here.parents[1]
        for name in self.config["files"]:
            if name == "LICENSE" and self.target_name == "wheel":
                build_data["extra_metadata"][str(source / name)] = f"licenses/{name}"
            else:
                build_data["force_include"][str(source / name)] = name
