"""Accepting connections, and handing each request to the relay or the proxy."""

from __future__ import annotations

import ipaddress
import socket
import socketserver
import threading
from contextlib import closing, suppress
from typing import Any

import h11

from gateway.client import Client, RefusedError
from gateway.proxy import Proxy
from gateway.relay import Relay
from gateway.upstream import BROKEN, shut_down


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 512

    def __init__(self, address: str, peers: str | None, relay: Relay) -> None:
        super().__init__((address, 0), socketserver.BaseRequestHandler)
        self._peers = ipaddress.ip_network(peers or "0.0.0.0/0", strict=False)
        self._relay = relay
        self.proxy: Proxy | None = None
        self.port: int = self.server_address[1]
        self._open = True
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._open = False
        shut_down(self.socket)
        if self.proxy:
            self.proxy.close()

    def _serve(self) -> None:
        with self:
            while self._open:
                self.handle_request()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        # Linux answers for each of its addresses on every network, also another sandbox's.
        return ipaddress.ip_address(client_address[0]) in self._peers

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Hanging up in the middle of a reply tells the client that the upstream's was cut.
        with closing(Client(request)) as client, suppress(h11.ProtocolError, *BROKEN):
            while asked := client.next_request():
                try:
                    self._answer(client, asked)
                except RefusedError as refusal:
                    client.refuse(refusal)

    def _answer(self, client: Client, request: h11.Request) -> None:
        if request.target.startswith(b"/") and request.method != b"CONNECT":
            self._relay.answer(client, request)
        elif self.proxy:
            self.proxy.answer(client, request)
        else:
            raise RefusedError(403, "is no proxy unless allow_hosts is set")
