"""Runs inside the cluster's network, and leads a listening socket from outside to its API."""

import contextlib
import socket
import sys
import threading


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def relay(outer):
    with outer, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", 6443)) as api:
        for each in (outer, api):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=pump, args=(api, outer))
        back.start()
        pump(outer, api)
        back.join()


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0],)).start()
