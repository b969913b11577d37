"""Who does a collection's work: this process, a process for each GPU, or a Ray cluster."""
