"""The benchmark: a controller process against the fake cloud. Run `python -m e2e.bench`."""
