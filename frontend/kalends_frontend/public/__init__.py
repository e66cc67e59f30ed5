"""What the `kalends` command may use of the frontend, beside `kalends_frontend.node`.

The command checks a file, and prints a result, by the very rules that a frontend would apply. None
of these modules needs a cluster. They are separate so that a command loads only what it uses.

| Module | Gives |
| --- | --- |
| `formats` | a result's cells as CSV or JSON, and the rules for reading such CSV back |
| `values` | the conversion of values to a column's type |
| `tables` | a table's definition from its SQL, and the columns that a write must give |
| `line_protocol` | the parsing of lines, and their check against a table |
| `words` | SQL's reserved words, and the names of settings |
"""
