"""Git revisions of this project, each built into an environment of its own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path

FORMAT_1 = "92da4e6"
"""The commit that was released with cluster version 1."""

_CHECKOUT = Path(__file__).parents[2]
_KERNELS = Path("common/kalends_common/kernels")
_TIMEOUT_S = 900
_PROBE = """
import importlib.util, kalends_cli
if importlib.util.find_spec("kalends_common"):
    from kalends_common.catalog.versions import LATEST
else:  # The first release names its packages otherwise.
    LATEST = 1
print(int(LATEST), kalends_cli.__file__)
"""


@dataclass(frozen=True)
class Release:
    commit: str
    python: Path
    cluster_version: int

    @property
    def kalends(self):
        return [self.python, "-P", "-m", "kalends_cli"]

    def run(self, *arguments, **environment):
        """Runs its `kalends` to the end, however that is."""
        return _run(*self.kalends, *arguments, check=False, **environment)


def is_in_history(revision):
    return not _run("git", "-C", _CHECKOUT, "cat-file", "-e", revision, check=False).returncode


def commit_of(revision):
    return _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()


def build(commit, folder, *, shares_packages):
    """With `shares_packages`, third-party packages are this environment's, and none is fetched."""
    source, environment = folder / "source", folder / "venv"
    source.mkdir(parents=True)
    _git("archive", f"--output={folder / 'source.tar'}", commit)
    _run("tar", "-xf", folder / "source.tar", "-C", source)
    venv.create(environment, symlinks=True, with_pip=not shares_packages)
    python = environment / "bin" / "python"
    if shares_packages:
        _link(source, environment)
    else:
        _run(python, "-m", "pip", "install", "-c", source / "constraints.txt", source)
    version, module = _run(python, "-P", "-c", _PROBE).stdout.strip().split(maxsplit=1)
    assert Path(module).is_relative_to(folder), f"{commit} imports {module}, which is not its own"
    return Release(commit, python, int(version))


def _link(source, environment):
    """Python reads no `.pth` file in a folder that one names, so this checkout stays out."""
    shared = [path for path in sys.path if Path(path).name == "site-packages"]
    own = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    project = tomllib.loads((source / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    folders = {str((source / package).parent) for package in packages}
    (own / "release.pth").write_text("\n".join([*folders, *shared]))
    _run(sys.executable, source / "proto" / "generate.py")
    if (source / _KERNELS).exists():
        # Only those whose source differs from this checkout's are then compiled again.
        for built in (_CHECKOUT / _KERNELS).glob("*.so*"):
            shutil.copy(built, source / _KERNELS)
        _run(sys.executable, source / "common" / "compile_kernels.py")
    # As pip would. Where Python may write no bytecode, every start would compile it all again.
    _run(sys.executable, "-m", "compileall", "-q", "-x", "/source/(tests|benchmarks)/", source)


def _git(*arguments):
    return _run("git", "-C", _CHECKOUT, *arguments).stdout


def _run(*command, check=True, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=inherited | environment,
        timeout=_TIMEOUT_S,
    )
    assert not (check and done.returncode), f"{' '.join(done.args)} failed:\n{done.stderr}"
    return done
