"""Decides what to do now about each resource of a load balancer. Start at `build.py`."""
