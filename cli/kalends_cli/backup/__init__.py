"""`kalends backup` and `kalends restore`: their `transfer`, a backup's `layout`, and its `stores`.

The command talks to one frontend, and only the command touches the store. No node needs a path to
it, or credentials for it.
"""
