"""`glbc status`: what each Ingress serves, waits for or fails on."""
