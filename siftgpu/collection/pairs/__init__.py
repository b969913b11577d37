"""Which pairs of images are matched, and what their matches join."""
