"""The gateway: a sandbox's way to its model and, under `allow_hosts`, to the listed hosts.

It runs in a container of its own, on Python 3.8 or later. Its source, h11 and all credentials
arrive on stdin, and it ends when stdin closes.
"""
