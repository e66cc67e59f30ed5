"""The `kalends` command.

`main` is its entry point, and `commands` declares each command's flags. The work is done by `node`,
which runs a node; `local`, which runs a cluster of them; `client`, which talks to a server; and
`backup`, `demo`, `importing` and `shell`. All of them print through `terminal`.
"""
