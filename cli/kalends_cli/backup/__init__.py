"""`kalends backup` and `kalends restore`. They talk to one frontend, and alone touch the URI."""
