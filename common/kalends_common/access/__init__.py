"""Who is calling, and what they may do. Whatever is not opened on purpose stays closed.

The `authenticator` turns a user's credentials into a `principal`, and the `throttle` slows wrong
guesses. Nodes know each other by the cluster's `secret`. `security` holds a node's own settings.
"""
