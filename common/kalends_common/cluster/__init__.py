"""How a process joins its cluster and calls the config nodes."""
