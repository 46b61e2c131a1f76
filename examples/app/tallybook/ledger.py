"""The rules, shared by the command line and the HTTP API."""

from collections import defaultdict
from dataclasses import asdict, dataclass

from tallybook import NotFound, Refused, money
from tallybook.stores import Store


@dataclass(frozen=True)
class Expense:
    what: str
    cents: int
    payer: str
    people: list[str]


def person(name: str) -> str:
    if not name.strip():
        raise Refused("a name cannot be empty")
    return name.strip().lower()


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store

    def add(self, what: str, amount: str, payer: str, people: list[str]) -> int:
        sharers = list(dict.fromkeys(person(name) for name in people))
        if not sharers:
            raise Refused("name at least one person to share the expense")
        if not what.strip():
            raise Refused("say what the expense was for")
        return self.store.add(asdict(Expense(what, money.parse(amount), person(payer), sharers)))

    def remove(self, number: int) -> None:
        if not self.store.remove(number):
            raise NotFound(f"there is no expense {number}")

    def expenses(self, payer: str | None = None) -> dict[int, Expense]:
        found = {number: Expense(**record) for number, record in sorted(self.store.all().items())}
        return {n: e for n, e in found.items() if payer is None or e.payer == person(payer)}

    def balances(self) -> dict[str, int]:
        """What each person is owed, by name; a debt is negative."""
        owed: dict[str, int] = defaultdict(int)
        for expense in self.expenses().values():
            owed[expense.payer] += expense.cents
            for name, share in money.split(expense.cents, expense.people).items():
                owed[name] -= share
        return dict(sorted(owed.items()))

    def settlement(self) -> list[tuple[str, str, int]]:
        """Payments that clear every debt: the largest debtor pays the largest creditor."""
        owed = self.balances()
        payments = []
        while any(owed.values()):
            debtor = min(owed, key=owed.__getitem__)
            creditor = max(owed, key=owed.__getitem__)
            cents = min(-owed[debtor], owed[creditor])
            payments.append((debtor, creditor, cents))
            owed[debtor] += cents
            owed[creditor] -= cents
        return payments
