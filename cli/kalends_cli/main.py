"""The entry point of the `kalends` command."""

import io
import os
import sys

from kalends_cli.terminal import display, interruption


class _NoPandas:
    """An import hook that hides pandas.

    Arrow and DuckDB import pandas if it is installed, which takes longer than all other imports.
    """

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The kalends command does not use pandas.", name=name)


def trim_imports() -> None:
    """Keeps libraries from starting what Kalends never uses. Call it before they are imported."""
    # Kalends does no linear algebra, yet NumPy would start a spinning thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, _NoPandas())


def main() -> None:
    """Runs the command. It exits with 0, with 1 after an error's message, or 2 on bad usage."""
    interruption.hold()  # Imports take long enough to be interrupted.
    trim_imports()
    from kalends.errors import Error
    from kalends_cli.commands.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a character
    try:
        app(prog_name="kalends")
    except Error as error:
        display.complain(error.code, error.message)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        display.complain("Error", f"{place}{error.strerror or error}.")
    except UnicodeEncodeError as error:
        display.complain("Error", f"{error.object} is not UTF-8. Check the terminal's encoding.")
    except interruption.Interrupted:
        display.complain("Stopped", "The command was interrupted.")
    sys.exit(1)
