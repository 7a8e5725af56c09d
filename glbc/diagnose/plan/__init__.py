"""`glbc plan`: what manifests would give, and what the controller would change."""
