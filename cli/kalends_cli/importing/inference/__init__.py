"""Works out from a file's cells what each column is: its type, its notation and its role."""
