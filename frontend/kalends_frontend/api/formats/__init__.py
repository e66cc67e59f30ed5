"""Results as JSON, CSV and Arrow."""
