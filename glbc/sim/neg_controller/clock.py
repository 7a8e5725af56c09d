"""The date in a world, which may run on virtual time."""

from datetime import UTC, datetime

from fakegce import Cloud


def now(cloud: Cloud) -> datetime:
    cloud.tick()
    return cloud.store.date().astimezone(UTC)


def timestamp(cloud: Cloud) -> str:
    return now(cloud).strftime("%Y-%m-%dT%H:%M:%SZ")
