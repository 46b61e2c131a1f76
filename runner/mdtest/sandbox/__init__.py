"""The places where commands run: one protocol, and its back ends."""
