"""Fills the wheel with what `make stage` lays out, or with the stage that WHEEL_STAGE names."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StageHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        given = os.environ.get("WHEEL_STAGE")
        if not given:
            subprocess.run(["make", "stage"], cwd=self.root, check=True)
        stage = Path(given or f"{self.root}/target/stage")
        for part in (stage / "server", stage / "client"):
            for file in filter(Path.is_file, part.rglob("*")):
                if file.parent == part / "bin":
                    build_data["shared_scripts"][str(file)] = file.name
                else:
                    build_data["shared_data"][str(file)] = str(file.relative_to(part))
        platform = os.environ.get("WHEEL_PLATFORM", sysconfig.get_platform().replace("-", "_"))
        build_data.update(tag=f"py3-none-{platform}", pure_python=False)
