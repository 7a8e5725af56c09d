"""Pure functions: Kubernetes objects and live state in; names, Stacks and diagnostics out."""
