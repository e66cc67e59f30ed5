"""Fuzzes the line parser against its plain twin, guided by coverage and under AddressSanitizer.

It compiles the kernels of a temporary copy with Clang, and runs itself again on that copy. An input
that fails is saved as `crash-*` in the current folder. Give it as an argument to run it alone.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

from kalends_common.limits import Limits
from tests.frontend.ingest import random_lines

ROOT = Path(__file__).parents[3]
_IN_COPY = "KALENDS_FUZZING"
_LIMITS = [Limits(), Limits(max_columns=2)]


def check_one(body):
    if not body.startswith((b"\xff\xfe", b"\xfe\xff")):  # UTF-16 is refused whole.
        random_lines.check(body, _LIMITS[len(body) % 2])


def compile_with_sanitizer(folder, clang):
    shutil.copytree(ROOT / "common", folder, dirs_exist_ok=True)
    for kernel in ("lines", "series"):
        for built in folder.glob(f"kalends_common/kernels/{kernel}.*.so*"):
            built.unlink()
    flags = {
        "CC": clang,
        "LDSHARED": f"{clang} -shared",
        "CFLAGS": "-fsanitize=address,fuzzer-no-link",
    }
    command = [sys.executable, folder / "compile_kernels.py"]
    subprocess.run(command, env=os.environ | flags, check=True)


def write_corpus(folder):
    folder.mkdir()
    for seed in range(100):
        rng = random.Random(seed)
        (folder / f"random-{seed}").write_bytes(random_lines.random_body(rng)[:300])
        (folder / f"uniform-{seed}").write_bytes(random_lines.uniform_text(rng).encode()[:300])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--clang", default="clang")
    parser.add_argument("inputs", nargs="*", help="files to run in place of fuzzing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy, corpus = Path(scratch, "common"), Path(scratch, "corpus")
        compile_with_sanitizer(copy, options.clang)
        write_corpus(corpus)
        environment = os.environ | {
            _IN_COPY: "1",
            "PYTHONPATH": os.pathsep.join([str(copy), str(ROOT), *sys.path]),
            "LD_PRELOAD": str(Path(atheris.path(), "asan_with_fuzzer.so")),
            # Python's own allocator would hide the ends of small buffers.
            "PYTHONMALLOC": "malloc",
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        flags = [f"-max_total_time={options.seconds}", "-max_len=1024"]
        command = [sys.executable, "-m", __spec__.name, *flags, *(options.inputs or [corpus])]
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    if _IN_COPY in os.environ:
        atheris.Setup(sys.argv, check_one)
        atheris.Fuzz()
    else:
        sys.exit(main())
