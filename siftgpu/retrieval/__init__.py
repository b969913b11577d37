"""Which photos look alike."""
