"""From SQL text to a typed plan: `parser` makes `syntax`, and `binder` gives it meaning."""
