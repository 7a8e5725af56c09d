"""A managed load balancer matches the port as part of the host, and gRPC clients send it."""


def with_ports(host: str) -> list[str]:
    """Each spelling that a host rule must list."""
    return [host] if host == "*" else [host, f"{host}:80", f"{host}:443"]


def without_ports(hosts: list[str]) -> list[str]:
    """The hosts of one rule, less those that only spell another of them with a port."""
    spellings = {each for host in hosts for each in with_ports(host)[1:]}
    return [host for host in hosts if host not in spellings]
