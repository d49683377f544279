"""Bytes on S3, HTTP and XRootD servers, for sources and stores alike."""

import importlib

from dcdask.errors import UsageError, listing
from dcdask.remote.base import Remote

# Stores name their sources' URLs, so only services that do nothing but give bytes belong here.
_SERVICES = {
    "s3": "s3.S3Object",
    "http": "http.HttpFile",
    "https": "http.HttpFile",
    "root": "xrootd.XRootDFile",
    "roots": "xrootd.XRootDFile",
    "xroot": "xrootd.XRootDFile",
    "xroots": "xrootd.XRootDFile",
}


def remote_at(url: str) -> Remote:
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in _SERVICES:
        known = listing(f"{name}://" for name in _SERVICES)
        raise UsageError(f"Files cannot be read from {scheme[:40]}://. Give a path, or a URL on one of: {known}.")
    module, _, name = _SERVICES[scheme.lower()].partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)(f"{scheme.lower()}://{rest}")
