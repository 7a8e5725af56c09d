"""The reconcilers, and the caches and change tracker that they share."""
