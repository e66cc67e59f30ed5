"""`kalends import`, which checks a whole file before it stores any of it, in bounded memory.

`run` is the place to start. It has the file checked by a module of `checking`, which leaves the
good rows on disk, and `storing` then writes them to the database. Line protocol is checked by the
frontend's own parser. A CSV or Parquet file takes these steps:

1. `reading` turns it into blocks of `cells`.
2. `inference` profiles every cell of each column, and chooses the column's type, role and notation.
3. `conversion` reads the cells as those types, and sets the bad rows aside.
4. `keys` places the local times that happened twice, and compares the rows that share a key.

`literals` knows how dates and numbers are written, for steps 1 to 3.
"""
