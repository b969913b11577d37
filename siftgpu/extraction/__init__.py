"""From pixels to features. `pipeline` chains the stages on the GPU."""
