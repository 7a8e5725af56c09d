"""Caches of the cluster and the cloud. Nothing here writes to either."""
