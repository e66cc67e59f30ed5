"""Git revisions of this project, each built into an environment of its own."""

import os
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

_CHECKOUT = Path(__file__).parents[2]
_PATIENCE_S = 900
_PROBE = "import common.member as m; print(m.MAX_DURATION_ENCODING, m.__file__)"


@dataclass(frozen=True)
class Release:
    commit: str
    python: Path
    max_duration_encoding: int

    def cluster(self, *arguments):
        """Runs its `kalends cluster` to the end, however that is."""
        return _run(self.python, "-P", "-m", "kalends_cli", "cluster", *arguments, check=False)


def before_version_2():
    """The parent of the commit that first read duration encoding 2; None if it is not here."""
    if not (_CHECKOUT / ".git").exists():
        return None
    search = ["-G^MAX_DURATION_ENCODING = 2$", "--", "common/member.py"]
    parents = _git("log", "--reverse", "--format=%P", *search).partition("\n")[0].split()
    return parents[0] if parents else None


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
    encoding, module = _run(python, "-P", "-c", _PROBE).stdout.strip().split(maxsplit=1)
    assert Path(module).is_relative_to(folder), f"{commit} imports {module}, which is not its own"
    return Release(commit, python, int(encoding))


def _link(source, environment):
    """Python reads no `.pth` file in a folder that one names, so this checkout stays out."""
    shared = [path for path in sys.path if Path(path).name == "site-packages"]
    own = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    (own / "release.pth").write_text("\n".join([str(source), *shared]))
    _run(sys.executable, source / "proto" / "generate.py")
    # As pip would. Where Python may write no bytecode, every start would compile it all again.
    _run(sys.executable, "-m", "compileall", "-q", "-x", "/source/(tests|benchmarks)/", source)


def _git(*arguments):
    return _run("git", "-C", _CHECKOUT, *arguments).stdout


def _run(*command, check=True):
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        timeout=_PATIENCE_S,
    )
    assert not (check and done.returncode), f"{' '.join(done.args)} failed:\n{done.stderr}"
    return done
