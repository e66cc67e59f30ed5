"""Compiles the kernels of `kalends_common.kernels`, with Cython and the C compiler.

With no argument it compiles in place those that have changed. Given a folder, it compiles them all
into that. `CC` and `CFLAGS` choose the compiler and add to its flags.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from kalends_common import compiled

DIRECTIVES = {
    "language_level": 3,
    # An index below zero is out of bounds, and does not count from the end.
    "wraparound": False,
    # `//` and `%` of C integers are C's: they round towards zero, and do not check the divisor.
    "cdivision": True,
    "auto_pickle": False,
    "show_performance_hints": False,
}
# A fused multiply-add rounds once where Python rounds twice, so results would differ by processor.
C_FLAGS = ["-O2", "-g0", "-ffp-contract=off"]
# The code that raises an exception makes even a function of one line look too long to inline.
C_MACROS = [("CYTHON_INLINE", "inline __attribute__((always_inline))")]


def compile_kernels(sources: list[Path], target: Path) -> None:
    """Writes each source's extension, and the digest of that source, into the target folder."""
    # These take most of a second to import, and usually there is nothing to compile.
    from Cython.Build import cythonize
    from setuptools import Distribution, Extension

    digests = {source: compiled.digest(source) for source in sources}
    extensions = [
        Extension(
            f"kalends_common.kernels.{source.stem}",
            [str(source)],
            define_macros=C_MACROS,
            extra_compile_args=C_FLAGS,
        )
        for source in sources
    ]
    with tempfile.TemporaryDirectory() as scratch:
        translated = cythonize(
            extensions,
            build_dir=scratch,
            include_path=[str(compiled.KERNELS), str(Path(__file__).parent)],
            compiler_directives=DIRECTIVES,
            nthreads=os.cpu_count(),
            quiet=True,
        )
        build = Distribution({"ext_modules": translated}).get_command_obj("build_ext")
        build.build_lib = build.build_temp = scratch
        build.parallel = os.cpu_count()
        build.ensure_finalized()
        build.run()
        for source, extension in zip(sources, extensions, strict=True):
            installed = target / compiled.extension_name(source)
            # A running process has the old file mapped, and would crash if it were overwritten.
            installed.unlink(missing_ok=True)
            shutil.copy(build.get_ext_fullpath(extension.name), installed)
            (target / compiled.digest_name(source)).write_text(digests[source])


def remove_orphans() -> None:
    """Removes the extensions of kernels whose source is gone, which Python would still import."""
    for built in compiled.KERNELS.glob("*.so*"):
        if not built.with_name(built.name.partition(".")[0] + ".py").exists():
            built.unlink()


def main(arguments: list[str]) -> None:
    sources = compiled.kernel_sources()
    if arguments:
        target = Path(arguments[0])
    else:
        target = compiled.KERNELS
        sources = [source for source in sources if not compiled.is_compiled(source)]
        remove_orphans()
    if sources:
        compile_kernels(sources, target)


if __name__ == "__main__":
    main(sys.argv[1:])
