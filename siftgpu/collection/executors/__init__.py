"""Who does a collection's work: this process, or a Ray cluster."""
