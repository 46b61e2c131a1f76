"""Proofs: their format, where they are stored, and replaying them."""
