"""Writes of Arrow tables: `reading` decodes a client's stream, and `writer` stores it."""
