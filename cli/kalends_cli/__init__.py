"""The `kalends` command."""
