"""Two-view geometry: the model that most matches agree on."""
