"""Seeds bugs and harmless changes in the example app, and counts how the stored proofs react.

Each change is made alone, in a copy of the examples, which `mdtest run --replay-only` then runs.
The changes are model-written, by the model that wrote the app, the specs and the proofs.

Usage: scripts/engine run .venv/bin/python benchmarks/seeded_bugs.py
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.examples import copy_examples
from support.machine import MDTEST, clean_environment


class Change(NamedTuple):
    summary: str
    module: str
    old: str
    new: str


# Each breaks something that a spec asks for.
BUGS = [
    Change("7.5 is read as 7.05", "money", '.ljust(2, "0")', '.rjust(2, "0")'),
    Change("three decimals are accepted", "money", "{1,2}", "{1,3}"),
    Change("text after an amount is ignored", "money", "re.fullmatch", "re.match"),
    Change("zero is accepted", "money", "if cents == 0:", "if cents < 0:"),
    Change("cents lose their leading zero", "money", "{part:02}", "{part}"),
    Change("small debts lose their sign", "money", "if cents < 0 else", "if cents <= -100 else"),
    Change("left-over cents vanish", "money", "share + (place < left_over)", "share"),
    Change(
        "the last named bear the odd cents", "money", "enumerate(people)", "enumerate(people[::-1])"
    ),
    Change(
        "amounts go through a float",
        "money",
        'int(match[1]) * 100 + int((match[2] or "").ljust(2, "0"))',
        "int(float(text) * 100)",
    ),
    Change("names keep their case", "ledger", "name.strip().lower()", "name.strip()"),
    Change("names keep their spaces", "ledger", "name.strip().lower()", "name.lower()"),
    Change("someone named twice shares twice", "ledger", "list(dict.fromkeys(", "list(tuple("),
    Change("nobody need share", "ledger", "if not sharers:", "if sharers is None:"),
    Change("the list is newest first", "ledger", "all().items())", "all().items(), reverse=True)"),
    Change(
        "the payer filter shows others",
        "ledger",
        "e.payer == person(payer)",
        "person(payer) in e.people",
    ),
    Change("only a payer's last expense counts", "ledger", "payer] += expense", "payer] = expense"),
    Change("balances are unsorted", "ledger", "dict(sorted(owed.items()))", "dict(owed)"),
    Change("a debtor overpays", "ledger", "min(-owed[debtor], owed[creditor])", "-owed[debtor]"),
    Change("payments go the wrong way", "ledger", "((debtor, creditor,", "((creditor, debtor,"),
    Change(
        "debts under 1.00 are never settled",
        "ledger",
        "while any(owed.values()):",
        "while any(cents >= 100 for cents in owed.values()):",
    ),
    Change("ids are given out again", "stores", " AUTOINCREMENT", ""),
    Change("removing takes later expenses too", "stores", "WHERE id = ?", "WHERE id >= ?"),
    Change("removing nothing succeeds", "stores", ".rowcount > 0", ".rowcount >= 0"),
    Change("Redis ledgers are all one", "stores", "{url.path.strip('/')}", ""),
    Change(
        "Redis ids are given out again",
        "stores",
        '"INCR", f"{self.key}:last")',
        '"HLEN", self.key) + 1',
    ),
    Change("Redis ids sort as text", "stores", "{int(n): json", "{n.decode(): json"),
    Change(
        "an absent Redis gives a traceback", "stores", "(OSError, sqlite3.Error)", "sqlite3.Error"
    ),
    Change("refusals exit with status 0", "cli", "return 1", "return 0"),
    Change("refusals go to standard output", "cli", ", file=sys.stderr", ""),
    Change("formulas with @ are exported", "cli", '"=+-@"', '"=+-"'),
    Change("exported people are joined by commas", "cli", '";".join', '",".join'),
    Change("creating answers 200", "api", "return 201,", "return 200,"),
    Change(
        "an unknown expense answers 400",
        "api",
        "404 if isinstance(error, NotFound) else 400",
        "400",
    ),
    Change(
        "people may be a string",
        "api",
        "isinstance(people, list)",
        "isinstance(people, list | str)",
    ),
    Change("answers are labelled as text", "api", "application/json", "text/plain"),
    Change("a missing amount crashes", "api", '("what", "amount", "payer")', '("what", "payer")'),
]

# No spec minds any of these.
HARMLESS = [
    Change("a table is renamed", "stores", " expenses", " spending"),
    Change("Redis keys get a new prefix", "stores", 'f"tally:', 'f"tally-v2:'),
    Change(
        "shares are computed another way",
        "money",
        "divmod(cents, len(people))",
        "cents // len(people), cents % len(people)",
    ),
    Change("the help is reworded", "cli", "Share expenses in a group.", "Split the bill."),
    Change(
        "answers get a new header",
        "api",
        "self.end_headers()",
        'self.send_header("Cache-Control", "no-store"); self.end_headers()',
    ),
    Change("the default port changes", "cli", "default=8000", "default=8080"),
    Change("a refusal is reworded", "ledger", "a name cannot be empty", "names must not be blank"),
]


def apply(change: Change, workdir: Path) -> None:
    file = workdir / "examples" / "app" / "tallybook" / f"{change.module}.py"
    source = file.read_text(encoding="utf-8")
    if change.old not in source:
        sys.exit(f"{change.summary}: {file.name} no longer contains {change.old!r}")
    changed = source.replace(change.old, change.new)
    # Any proof would catch a syntax error.
    compile(changed, file, "exec")
    file.write_text(changed, encoding="utf-8")


def red_specs(change: Change | None) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        workdir = Path(scratch, "tally")
        copy_examples(workdir, proofs=True)
        if change:
            apply(change, workdir)
        done = subprocess.run(
            [*MDTEST, "run", "--replay-only", "--fail-fast", "--network", "none", "--output", "-"],
            cwd=workdir,
            env=clean_environment(scratch),
            capture_output=True,
            text=True,
        )
    results = json.loads(done.stdout)["results"] if done.returncode in (0, 1) else []
    red = [result for result in results if result["status"] in ("failure", "error")]
    # A broken engine must not count as a caught bug.
    if not results or any(result["reason"] != "proof" for result in red):
        sys.exit(f"the run reached no verdict on the proofs:\n{done.stderr}")
    return [Path(result["testFile"]).stem for result in red]


def count_red(changes: list[Change], if_red: str, if_green: str) -> int:
    count = 0
    for change in changes:
        red = red_specs(change)
        count += bool(red)
        print(f"{if_red if red else if_green:9} {change.summary:40} {', '.join(red)}", flush=True)
    return count


def main() -> None:
    if red := red_specs(None):
        sys.exit(f"the unchanged app already fails: {', '.join(red)}")
    caught = count_red(BUGS, "caught", "MISSED")
    alarms = count_red(HARMLESS, "ALARM", "survived")
    print(f"\nbugs caught: {caught} of {len(BUGS)}")
    print(f"harmless changes survived: {len(HARMLESS) - alarms} of {len(HARMLESS)}")


if __name__ == "__main__":
    main()
