"""The catalog's model: databases, relations, columns, users and stored queries."""
