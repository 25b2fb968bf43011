"""From what a source names to the files that hold its data."""
