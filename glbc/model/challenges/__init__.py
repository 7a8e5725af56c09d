"""cert-manager's HTTP-01 challenges. A carrier is an Ingress that serves a solver's path for it."""
