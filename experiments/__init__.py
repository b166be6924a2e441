"""Questions asked of the features and fingerprints."""
