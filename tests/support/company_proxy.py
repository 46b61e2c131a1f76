"""A company's proxy: it answers every CONNECT itself, with its own certificate, for one server.

Usage: company_proxy.py PORT CERTIFICATE KEY HOST:PORT
"""

import socket
import ssl
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[2:4])
        with (
            context.wrap_socket(self.connection, server_side=True) as client,
            socket.create_connection(tuple(sys.argv[4].split(":"))) as server,
        ):
            threading.Thread(target=copy, args=(server, client), daemon=True).start()
            copy(client, server)


if __name__ == "__main__":
    proxy = ThreadingHTTPServer(("", int(sys.argv[1])), Handler)
    print("listening", flush=True)
    proxy.serve_forever()
