"""Writes to the cloud, and turns what comes of that into retries and Events."""
