"""The hook that adds what is generated to the server's wheel: the gRPC stubs and the kernels."""

import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent


def get_build_hook() -> type[BuildHookInterface]:
    """Returns the hook. Hatch takes only one, so it extends the client's."""
    generate_stubs = runpy.run_path(str(ROOT / "proto" / "generate.py"))["GenerateStubs"]

    class GenerateStubsAndKernels(generate_stubs):
        def initialize(self, version: str, build_data: dict[str, Any]) -> None:
            super().initialize(version, build_data)
            self._kernels = tempfile.TemporaryDirectory()
            if version == "editable":
                _compile_kernels()
                return
            _compile_kernels(self._kernels.name)
            for built in Path(self._kernels.name).iterdir():
                build_data["force_include"][str(built)] = f"kalends_common/kernels/{built.name}"
            build_data.update(pure_python=False, infer_tag=True)

        def finalize(self, version: str, build_data: object, artifact_path: str) -> None:
            super().finalize(version, build_data, artifact_path)
            self._kernels.cleanup()

    return GenerateStubsAndKernels


def _compile_kernels(*target: str) -> None:
    command = [sys.executable, ROOT / "common" / "compile_kernels.py", *target]
    if subprocess.run(command).returncode != 0:
        raise SystemExit(
            "The kernels did not compile. Installing Kalends from source needs a C compiler and "
            "Python's headers: on Debian, the packages gcc, libc6-dev and python3-dev."
        )
