"""Async access to Compute Engine: typed errors, a rate budget, operations and spans."""
