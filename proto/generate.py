"""Generates the stubs in `kalends/v1`. Every build runs this, so none is ever committed."""

import os
import sys
from importlib import resources
from pathlib import Path

from grpc_tools import protoc

PROTO = Path(__file__).resolve().parent


def generate() -> None:
    # protoc finds the typing plugins on PATH, which need not hold this environment's scripts.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    outputs = ("python", "grpc_python", "mypy", "mypy_grpc")
    arguments = [
        "protoc",
        f"--proto_path={PROTO}",
        f"--proto_path={resources.files('grpc_tools') / '_proto'}",
        *(
            f"--{kind}_out={'quiet:' * ('mypy' in kind)}{PROTO.parent / 'client'}"
            for kind in outputs
        ),
        *sorted(str(path) for path in PROTO.rglob("*.proto")),
    ]
    if protoc.main(arguments) != 0:
        raise SystemExit("protoc failed")


if __name__ == "__main__":
    generate()
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class GenerateStubs(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, object]) -> None:
            generate()
