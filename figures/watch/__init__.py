"""Follow an evaluation while it runs: `trajlab PATH --watch`."""
