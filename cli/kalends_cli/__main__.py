"""Runs the command as `python -m kalends_cli`, which is how a local cluster starts its nodes."""

from kalends_cli.main import main

main()
