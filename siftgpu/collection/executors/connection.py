"""Joining a Ray cluster, or starting one that stays on this machine."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch
from urllib.parse import urlsplit

import ray

from siftgpu.collection.extras import kept_signal_handlers
from siftgpu.errors import ArgumentError, SiftError

_CONNECT_SECONDS = 10


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the host program has made already is used, and left open."""
    if ray.is_initialized():
        yield
        return
    try:
        with kept_signal_handlers():
            if address == "local":
                _start_here()
            else:
                _join(address)
            yield
    finally:
        ray.shutdown()


def _start_here() -> None:
    """On loopback only.

    Ray has no public switch for that once it is imported, nor one for its dashboard's process,
    which asks cloud metadata services where it is even with the dashboard and statistics off.
    """
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)


def _join(address: str) -> None:
    try:
        if address != "auto":  # Ray would try an address that is wrong for minutes
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ImportError, ray.exceptions.RayError) as error:
        reason = " ".join(str(error).split())
        raise SiftError(f"cannot join the Ray cluster at {address}: {reason}") from error


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ArgumentError(f"a Ray address is local, auto or HOST:PORT, not {address!r}")
