"""`glbc demo` as a user runs it: from a wheel, outside the checkout, into a pipe."""

import os
import re
import subprocess
import sys
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder


@pytest.fixture
def installed(pytestconfig, tmp_path):
    """A directory that holds the unpacked wheel."""
    builder = WheelBuilder(str(pytestconfig.rootpath))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    return tmp_path / "site"


def test_the_wheel_carries_every_manifest(installed, pytestconfig):
    def names(root):
        return {path.relative_to(root) for path in root.rglob("*.yaml")}

    shipped = names(installed / "glbc/manifests")
    assert shipped == names(pytestconfig.rootpath / "manifests")
    assert {"crds", "examples"} <= {name.parts[0] for name in shipped}


def test_the_demo_serves_warns_and_cleans_up(installed):
    # The working directory comes first on the path, ahead of an editable install.
    plain = {k: v for k, v in os.environ.items() if k not in ("FORCE_COLOR", "TTY_COMPATIBLE")}
    demo = subprocess.run(
        [sys.executable, "-m", "glbc", "demo"],
        cwd=installed,
        env=plain,
        capture_output=True,
        text=True,
    )
    assert (demo.returncode, demo.stderr) == (0, ""), demo.stdout
    for line in (
        r"shop: .*serving at 198\.",
        r"http://shop.example.com/ +301 +to https://shop.example.com/",
        r"https://shop.example.com/api +200 +pod api-",
        r"https://shop.example.com/api/docs +200 +pod storefront-",
        r"http://any.blog.example.com/ +200 +pod blog-",
        r"http://promo.example.com/coupons +404",
        r'promo +InvalidBackend: .*"coupons" was not found',
        r"shop +none",
        r"http://orders.example.com/ +308 +to https://orders.example.com/",
        r"https://billing.example.com/ +200 +pod billing/web-.*, certificate billing/web-tls",
        r"Class teams serves orders/web, billing/web at one IP",
        r"billing/oops +https://orders.example.com/pay +200 +pod orders/web-",
        r"billing/oops +https://billing.example.com/refunds +503",
        r"all \d+ requests for orders/web, billing/web were answered as before",
        r"billing/oops +HostNotGranted",
        r"orders/web +none",
        r"certificates +2 +0",
        r"forwardingRules +6 +0",
        r"The project is empty",
    ):
        assert re.search(line, demo.stdout), f"{line} is not in\n{demo.stdout}"
    assert "\x1b" not in demo.stdout
