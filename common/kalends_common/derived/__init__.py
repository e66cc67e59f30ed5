"""What the roles exchange to keep derived tables up to date."""
