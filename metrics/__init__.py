"""BCM, resampling and the other statistics."""
