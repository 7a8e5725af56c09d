"""Async access to Compute and Certificate Manager: typed errors, budgets, operations and spans."""
