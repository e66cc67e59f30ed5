"""The checks that compare rows of one key or one series, in bounded memory."""
