"""Finds the cluster, the project and the credentials, and opens the connections to them."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp
import google.auth
import yaml
from google.auth.credentials import Credentials
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from kubernetes_asyncio.config import ConfigException

from aiogce.sdk import SdkTransport
from glbc.cli.gceconf import GceConf, read_conf
from glbc.errors import SetupError
from glbc.model.site import Site
from glbc.settings import Settings
from kubeloop.http import HttpTransport, configure

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_METADATA_TIMEOUT = aiohttp.ClientTimeout(total=5)


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


@contextlib.asynccontextmanager
async def open_cluster(settings: Settings, read_only: bool = False) -> AsyncIterator[HttpTransport]:
    """Only a `read_only` command falls back on the user's own kubeconfig without being told to."""
    path = settings.kubeconfig
    if not path and not (settings.in_cluster and in_pod()):
        if settings.in_cluster and not read_only:
            raise SetupError("not running in a cluster; pass --kubeconfig")
        path = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    if path and not _any_exists(path):
        raise SetupError(f"there is no kubeconfig at {path}; pass --kubeconfig")
    try:
        transport = HttpTransport(await configure(path, settings.apiserver_host))
    except yaml.YAMLError:  # Its message would quote the file, credentials and all.
        raise SetupError(f"{path} is not valid YAML") from None
    except (ConfigException, OSError, ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"cannot use {path or 'the service account'}: {error}") from None
    try:
        yield transport
    finally:
        await transport.close()


@contextlib.asynccontextmanager
async def open_cloud(settings: Settings) -> AsyncIterator[tuple[Site, SdkTransport]]:
    conf = read_conf(settings.config_file) if settings.config_file else GceConf()
    project = conf.project or await _metadata("project/project-id", "project-id")
    zone = conf.zone or await _metadata("instance/zone", "local-zone")
    region = zone.rpartition("/")[2].rpartition("-")[0]
    site = Site(
        project, region, conf.network, conf.subnetwork, conf.node_tags, conf.network_project
    )
    transport = SdkTransport(await asyncio.to_thread(_credentials), conf.api_endpoint)
    try:
        yield site, transport
    finally:
        transport.close()


@contextlib.asynccontextmanager
async def open_for_report(
    settings: Settings,
) -> AsyncIterator[tuple[Site, HttpTransport, SdkTransport]]:
    async with (
        open_cluster(settings, read_only=True) as kube,
        open_cloud(settings) as (site, cloud),
    ):
        yield site, kube, cloud


def _any_exists(paths: str) -> bool:
    return any(Path(each).expanduser().is_file() for each in paths.split(os.pathsep))


async def _metadata(path: str, key: str) -> str:
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url, headers = f"http://{host}/computeMetadata/v1/{path}", {"Metadata-Flavor": "Google"}
    try:
        async with aiohttp.request(
            "GET", url, headers=headers, timeout=_METADATA_TIMEOUT, raise_for_status=True
        ) as response:
            return await response.text()
    except (aiohttp.ClientError, TimeoutError):
        raise SetupError(
            f"the metadata server did not give {path}; set {key} in a gce.conf, "
            "and pass it with --config-file-path"
        ) from None


def _credentials() -> Credentials:
    try:
        credentials, _ = google.auth.default(scopes=[_SCOPE])
        credentials.refresh(Request())
    except (GoogleAuthError, OSError, AttributeError) as error:  # The last two: a bad key file.
        cause = str(error.args[0] if isinstance(error, GoogleAuthError) else error).split(". ")[0]
        raise SetupError(
            f"no Google credentials ({cause}); use Workload Identity, "
            "or set GOOGLE_APPLICATION_CREDENTIALS"
        ) from None
    return credentials
