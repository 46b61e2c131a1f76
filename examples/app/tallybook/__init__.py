"""Tally keeps track of who paid for what in a group, and who owes whom."""


class Refused(Exception):
    """The request makes no sense; the message says why."""


class NotFound(Refused):
    """No expense has that id."""
