"""The user's terminal: messages and progress (`display`), query `results`, and `interruption`."""
