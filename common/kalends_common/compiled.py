"""Tells whether each kernel has been compiled from the source that lies beside it.

Python would otherwise import a kernel's source, or an extension that is older than the source. So
the build leaves a digest of the source beside each extension, and importing a kernel checks it.
"""

import hashlib
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels")


def kernel_sources() -> list[Path]:
    """Returns the source file of every kernel."""
    return sorted(path for path in KERNELS.glob("*.py") if path.stem != "__init__")


def extension_name(source: Path) -> str:
    """Returns the name of the file that this interpreter imports in place of the source."""
    return source.stem + EXTENSION_SUFFIXES[0]


def digest_name(source: Path) -> str:
    """Returns the name of the file that says which source an extension was compiled from."""
    return f"{extension_name(source)}.sha256"


def digest(source: Path) -> str:
    """Returns a digest of a kernel's source and of the declarations that all kernels share."""
    files = [source, *sorted(KERNELS.glob("*.pxd"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def is_compiled(source: Path) -> bool:
    """Tells whether a kernel's extension is there, and was compiled from today's source."""
    recorded = KERNELS / digest_name(source)
    if not (recorded.exists() and (KERNELS / extension_name(source)).exists()):
        return False
    return recorded.read_text() == digest(source)


def require_compiled_kernels() -> None:
    """Raises `ImportError` unless every kernel is compiled."""
    outdated = [source.name for source in kernel_sources() if not is_compiled(source)]
    if outdated:
        raise ImportError(
            f"In {KERNELS}, these kernels are not compiled for this Python, or have changed since: "
            f"{', '.join(outdated)}. In a clone, run `make install`, or only "
            "`python common/compile_kernels.py`. Elsewhere, install Kalends again with pip."
        )
