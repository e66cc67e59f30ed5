"""Generates the gRPC stubs of the package `kalends.v1`, so that none is ever committed.

Run as a script, it writes them into the checkout. As a hook of the build, it adds them to a wheel.
"""

import os
import shutil
import sys
import tempfile
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent
CLIENT = PROTO.parent / "client"


def generate(folder: Path) -> None:
    """Writes the stubs and their type hints to `kalends/v1` inside the folder."""
    # protoc finds the typing plugins on PATH, which need not hold this environment's scripts.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    arguments = [
        "protoc",
        f"--proto_path={PROTO}",
        f"--proto_path={resources.files('grpc_tools') / '_proto'}",
        f"--python_out={folder}",
        f"--grpc_python_out={folder}",
        f"--mypy_out=quiet:{folder}",
        f"--mypy_grpc_out=quiet:{folder}",
        *sorted(str(path) for path in PROTO.rglob("*.proto")),
    ]
    if protoc.main(arguments) != 0:
        raise SystemExit("protoc failed")


if __name__ == "__main__":
    generate(CLIENT)
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class GenerateStubs(BuildHookInterface):
        """Adds the stubs to a wheel. Only an editable install writes them into the checkout."""

        def initialize(self, version: str, build_data: dict[str, dict[str, str]]) -> None:
            self._folder = Path(tempfile.mkdtemp())
            if version == "editable":
                generate(CLIENT)
                return
            generate(self._folder)
            for stub in self._folder.rglob("*_pb2*"):
                build_data["force_include"][str(stub)] = stub.relative_to(self._folder).as_posix()

        def finalize(self, version: str, build_data: object, artifact_path: str) -> None:
            shutil.rmtree(self._folder)
