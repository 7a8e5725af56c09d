"""Writes to the cloud and to Ingresses, and turns the outcomes into retries and Events."""
