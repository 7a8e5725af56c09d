"""Pure functions: Kubernetes objects in; names, wanted Compute resources and problems out."""
