"""The HTTP API: JSON in, JSON out."""

import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer

from tallybook import NotFound, Refused, money
from tallybook.ledger import Expense, Ledger


def as_json(number: int, expense: Expense) -> dict[str, object]:
    return {
        "id": number,
        "what": expense.what,
        "amount": money.show(expense.cents),
        "payer": expense.payer,
        "people": expense.people,
    }


def parse_expense(body: bytes) -> tuple[str, str, str, list[str]]:
    try:
        fields = json.loads(body)
    except ValueError:
        raise Refused("the body is not JSON") from None
    if not isinstance(fields, dict):
        raise Refused("the body must be a JSON object")
    for name in ("what", "amount", "payer"):
        if not isinstance(fields.get(name), str):
            raise Refused(f"{name} must be a string")
    people = fields.get("people")
    if not isinstance(people, list) or not all(isinstance(name, str) for name in people):
        raise Refused("people must be a list of names")
    return fields["what"], fields["amount"], fields["payer"], people


class Server(HTTPServer):
    def __init__(self, port: int, ledger: Ledger) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.ledger = ledger


class Handler(BaseHTTPRequestHandler):
    server: Server

    def route(self, body: bytes) -> tuple[int, object]:
        ledger = self.server.ledger
        if (self.command, self.path) == ("POST", "/expenses"):
            number = ledger.add(*parse_expense(body))
            return 201, as_json(number, ledger.expenses()[number])
        if (self.command, self.path) == ("GET", "/expenses"):
            return 200, [as_json(*item) for item in ledger.expenses().items()]
        if (self.command, self.path) == ("GET", "/balances"):
            return 200, {name: money.show(cents) for name, cents in ledger.balances().items()}
        if self.command == "DELETE" and (match := re.fullmatch(r"/expenses/([0-9]+)", self.path)):
            ledger.remove(int(match[1]))
            return 204, None
        raise NotFound(f"there is no {self.command} {self.path}")

    def answer(self) -> None:
        try:
            status, value = self.route(self.rfile.read(int(self.headers["Content-Length"] or 0)))
        except Refused as error:
            status, value = 404 if isinstance(error, NotFound) else 400, {"error": str(error)}
        body = b"" if value is None else json.dumps(value).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer
