"""`kalends import`. A file is checked whole before any of it is stored, in bounded memory.

`run` has the file checked into a `stash` on disk, and then does the `storing`. Line protocol is
checked by `line_file`. A `csv_file` or a `parquet_file` is a `sheet` of `cells`, which takes these
steps:

1. `survey` sees what each column's cells look like, all the way down.
2. `clock` and `plan` choose the columns, and `notation` how their numbers and dates are written.
3. `conversion` has `values` and `times` read them, and hands what fails to `bad_rows`.
4. `repeated_hour` places the local times that happened twice.
5. `repeats` compares the rows of one key.
"""
