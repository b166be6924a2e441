"""Models fitted to the runs."""
