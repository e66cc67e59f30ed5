"""The frontend's listeners. They admit, decode and encode; statements and ingest do the work."""
