import io

import pytest

from glbc.bed.inprocess import Wires
from glbc.bed.world import NODE_TAG
from glbc.model.site import Site
from glbc.reports.screen import Screen
from glbc.settings import parse_settings


@pytest.fixture
def connect():
    """What a report takes: settings, site, and the transports to a world's cluster and cloud."""

    def connect(world, *flags):
        cloud, wires = world.cloud, Wires(world)
        host = world.options.network_project
        site = Site(cloud.project, cloud.region, "default", "default", (NODE_TAG,), host)
        return parse_settings(flags), site, wires, wires

    return connect


@pytest.fixture
def printed():
    """What `show(report, screen)` writes to a pipe."""

    def printed(show, report):
        pipe = io.StringIO()
        show(report, Screen(pipe))
        return pipe.getvalue()

    return printed
