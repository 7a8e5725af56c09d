"""The reconcilers, one to a file, with their start-up, Leases and wiring."""
