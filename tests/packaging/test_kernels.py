"""A kernel runs only as an extension that was compiled from the source beside it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMMON = Path(__file__).parents[2] / "common"
KERNEL = """
import cython

def is_compiled() -> bool:
    return cython.compiled
"""


@pytest.mark.slow
def test_a_kernel_is_refused_until_it_is_compiled_and_again_once_it_changes(tmp_path):
    kernels = tmp_path / "kalends_common" / "kernels"
    kernels.mkdir(parents=True)
    for file in ["__init__.py", "compiled.py", "kernels/__init__.py"]:
        shutil.copy(COMMON / "kalends_common" / file, kernels.parent / file)
    shutil.copy(COMMON / "compile_kernels.py", tmp_path)

    def python(*arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.stdout + done.stderr

    use = ["-c", "from kalends_common.kernels import example; print(example.is_compiled())"]
    refusal = "have changed since: example.py. In a clone, run `make install`"
    (kernels / "example.py").write_text(KERNEL)
    assert refusal in python(*use)
    python("compile_kernels.py")
    assert python(*use) == "True\n"
    (kernels / "example.py").write_text(KERNEL + "CHANGED = True\n")
    assert refusal in python(*use)
    (kernels / "example.py").unlink()
    python("compile_kernels.py")
    assert "cannot import name 'example'" in python(*use)
