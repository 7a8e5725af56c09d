"""A Kubernetes Ingress controller for Google Cloud HTTP(S) load balancers."""
