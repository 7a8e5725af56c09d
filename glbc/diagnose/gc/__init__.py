"""`glbc gc`: finds orphaned cloud resources, and deletes them on request."""
