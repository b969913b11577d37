"""Exact nearest neighbours on the GPU, and the tests and filter that make matches of them."""
