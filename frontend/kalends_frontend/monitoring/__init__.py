"""What a frontend reports: its statements, its writes, and the filter updates that it sends."""
