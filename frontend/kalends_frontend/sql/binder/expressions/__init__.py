"""Binds one expression: `binder` takes each kind of node, with the help of the other modules."""
