"""Kubernetes objects, annotations and configs, each validated in one place."""
