"""What each cloud resource should look like, and the next write that brings it closer."""
