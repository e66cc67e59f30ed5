"""A cluster on one machine: its layout, its ports and its processes."""
