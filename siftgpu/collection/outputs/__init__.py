"""Where a collection's results are kept, with what lets a run resume."""
