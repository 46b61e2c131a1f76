"""The HTTP proxy of one sandbox under `allow_hosts`."""

from __future__ import annotations

import re
import socket
import threading
from contextlib import closing
from urllib.parse import SplitResult, urlsplit

import h11

from gateway.client import Client, RefusedError, request_headers, response_headers
from gateway.upstream import BROKEN, CHUNK, Route, Sockets, cause, pieces, port_of, shut_down

_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63}){0,20}|\[[0-9a-f:.]{2,45}\]")
_MOST_REFUSALS = 50


class Proxy:
    def __init__(self, hosts: list[str], route: Route) -> None:
        self._allowed, self._route = [re.compile(host) for host in hosts], route
        self._sockets = Sockets()
        self.refused: dict[str, None] = {}

    def answer(self, client: Client, request: h11.Request) -> None:
        tunnel = request.method == b"CONNECT"
        url, place = _destination(request.target.decode(), tunnel=tunnel)
        # Before any look-up, since a name alone can carry data out.
        if not any(allowed.fullmatch(place) for allowed in self._allowed):
            if len(self.refused) < _MOST_REFUSALS:
                self.refused[place] = None
            raise RefusedError(403, f"refused {place}, which is not in allow_hosts")
        with self._sockets.using(client.socket):
            (self._tunnel if tunnel else self._forward)(client, request, url)

    def close(self) -> None:
        self._sockets.close()

    def _forward(self, client: Client, request: h11.Request, url: SplitResult) -> None:
        method, headers = request.method.decode(), request_headers(request)
        chunked = b"transfer-encoding" in dict(request.headers)
        try:
            upstream = client.upstream.open(self._route, url)
            with self._sockets.using(upstream):
                response = client.upstream.send(
                    method, url, headers, client.body(), chunked=chunked
                )
        except BROKEN as error:
            client.upstream.close()
            raise _unreached(url, error) from None
        with self._sockets.using(upstream), response:
            client.respond(response.status, response_headers(response), pieces(response))

    def _tunnel(self, client: Client, request: h11.Request, url: SplitResult) -> None:
        try:
            connection = self._route.connect(url, tunnel=True)
        except BROKEN as error:
            raise _unreached(url, error) from None
        with closing(connection), self._sockets.using(upstream := connection.sock):
            upstream.sendall(client.accept_tunnel())
            sending = threading.Thread(target=_copy, args=(client.socket, upstream), daemon=True)
            sending.start()
            _copy(upstream, client.socket)
            sending.join()


def _destination(target: str, *, tunnel: bool) -> tuple[SplitResult, str]:
    """The URL to ask for, and its `host:port`. The URL is rebuilt from what was checked."""
    try:
        url = urlsplit(f"https://{target}" if tunnel else target)
        name, port = url.hostname or "", port_of(url)
    except ValueError:
        raise RefusedError(400, "cannot read the address") from None
    host = f"[{name}]" if ":" in name else name.rstrip(".")
    if not _HOST.fullmatch(host) or not (tunnel or url.scheme == "http"):
        raise RefusedError(400, "takes an http:// URL, or CONNECT with a host and a port")
    return url._replace(netloc=f"{host}:{port}" if url.port else host), f"{host}:{port}"


def _unreached(url: SplitResult, error: Exception) -> RefusedError:
    return RefusedError(502, f"got no answer from {url.netloc} ({cause(error)})")


def _copy(source: socket.socket, target: socket.socket) -> None:
    try:
        while data := source.recv(CHUNK):
            target.sendall(data)
        shut_down(target, socket.SHUT_WR)
    except OSError:
        shut_down(source)
        shut_down(target)
