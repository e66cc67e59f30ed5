"""`kalends shell`: the `loop` that reads and runs statements, its `completion` and `history`."""
