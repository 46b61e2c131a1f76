"""Giving an agent a token and a gateway in place of its credentials."""
