"""Amounts are whole cents, so that sums are exact."""

import re

from tallybook import Refused


def parse(text: str) -> int:
    match = re.fullmatch(r"([0-9]+)(?:\.([0-9]{1,2}))?", text)
    if not match:
        raise Refused(f"{text!r} is not an amount; write it like 12.50")
    cents = int(match[1]) * 100 + int((match[2] or "").ljust(2, "0"))
    if cents == 0:
        raise Refused("the amount must be more than zero")
    return cents


def show(cents: int) -> str:
    whole, part = divmod(abs(cents), 100)
    return f"{'-' if cents < 0 else ''}{whole}.{part:02}"


def split(cents: int, people: list[str]) -> dict[str, int]:
    """Equal shares. Cents that are left over go to the people named first, one each."""
    share, left_over = divmod(cents, len(people))
    return {person: share + (place < left_over) for place, person in enumerate(people)}
