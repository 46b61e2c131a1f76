"""The tally command."""

import argparse
import csv
import os
import sys

from tallybook import Refused, money
from tallybook.ledger import Ledger
from tallybook.stores import open_store


def add(ledger: Ledger, args: argparse.Namespace) -> None:
    number = ledger.add(args.what, args.amount, args.payer, args.people.split(","))
    print(f"added expense {number}")


def remove(ledger: Ledger, args: argparse.Namespace) -> None:
    ledger.remove(args.id)
    print(f"removed expense {args.id}")


def list_expenses(ledger: Ledger, args: argparse.Namespace) -> None:
    for number, expense in ledger.expenses(args.payer).items():
        amount, people = money.show(expense.cents), ", ".join(expense.people)
        print(f"{number}. {expense.what}: {amount} paid by {expense.payer} for {people}")


def balances(ledger: Ledger, args: argparse.Namespace) -> None:
    for name, cents in ledger.balances().items():
        print(name, money.show(cents))


def settle(ledger: Ledger, args: argparse.Namespace) -> None:
    payments = ledger.settlement()
    for debtor, creditor, cents in payments:
        print(f"{debtor} pays {creditor} {money.show(cents)}")
    if not payments:
        print("nothing to settle")


def export(ledger: Ledger, args: argparse.Namespace) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["id", "what", "amount", "payer", "people"])
    for number, expense in ledger.expenses().items():
        # A spreadsheet would run such a cell as a formula.
        what = "'" + expense.what if expense.what.startswith(tuple("=+-@")) else expense.what
        people = ";".join(expense.people)
        table.writerow([number, what, money.show(expense.cents), expense.payer, people])


def serve(ledger: Ledger, args: argparse.Namespace) -> None:
    from tallybook.api import Server

    Server(args.port, ledger).serve_forever()


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "tally",
        description="Share expenses in a group.",
        epilog="TALLY_STORE names the data: a file (default tally.db), or redis://HOST/LEDGER.",
    )
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary)
        sub.set_defaults(action=action)
        return sub

    adding = command("add", add, "record an expense")
    adding.add_argument("what")
    adding.add_argument("amount")
    adding.add_argument("--payer", required=True)
    adding.add_argument("--for", dest="people", required=True, metavar="NAME,NAME")
    command("remove", remove, "delete an expense").add_argument("id", type=int)
    command("list", list_expenses, "show the expenses").add_argument("--payer")
    command("balances", balances, "show what each person is owed")
    command("settle", settle, "suggest payments that clear all debts")
    command("export", export, "print the expenses as CSV")
    command("serve", serve, "serve the HTTP API").add_argument("--port", type=int, default=8000)
    return top


def main() -> int:
    args = parser().parse_args()
    try:
        args.action(Ledger(open_store(os.environ.get("TALLY_STORE", "tally.db"))), args)
    except Refused as error:
        print(f"tally: {error}", file=sys.stderr)
        return 1
    return 0
