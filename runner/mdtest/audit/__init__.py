"""Measuring what proofs would catch: asking for faults, scoring them, and strengthening."""
