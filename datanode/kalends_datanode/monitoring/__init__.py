"""What a datanode reports: its scans, the filter updates it gets, its upkeep and its regions."""
