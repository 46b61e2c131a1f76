"""The prompt: a spec's text, then how to report."""

import re

from mdtest.specs.spec import Spec
from mdtest.specs.workdir import PROOF_FILE, STATUS_FILE

# It also keeps a spec that starts with /clear from being taken for one of the agent's commands.
_OPENING = "Test the project against this spec."

_TASK = """\
---

## How to report

You are testing the project in the current directory against the text above. Judge what the text \
asks, no less and no more: try each requirement on ordinary inputs and on the cases that it names. \
A problem outside that goes under `notes` and does not change the verdict. Do not repair the \
project or work round a fault in it: changing its existing files fails the test.{edits} {place}"""

_DISPOSABLE = "You are in a disposable container and nobody will answer questions."
_REAL_FILES = """\
The current directory holds the user's real files, not a copy: put scratch files under /tmp and \
remove whatever you add here. Nobody will answer questions."""

_PROOF = """\
**1. Write the proof** to `{proof_file}`: a short shell session that shows each requirement \
holding. It will be run again without you, on a clean copy of the project, today and after later \
changes, and its output must match. So include all set-up, and choose inputs whose output would \
differ if the requirement broke. After a failure it is only read by people: show the fault, with \
the output you got.

````markdown
## A heading for each requirement

```console
$ command
> continuation of the command
its exact output, stdout and stderr together
a line that varies, such as id [0-9a-f]+ (re)
[1]
```
````

All blocks run in order in one bash shell, so variables, files and background jobs carry over; \
jobs are ended for you. `[N]` is a non-zero exit status. A line ending in ` (re)` is a Python \
regular expression for the whole line: use it, or a filter, only for what really varies, such as \
ids and today's date. Line endings and text outside the blocks are ignored. In the proof, run the \
project; do not print its source or echo a conclusion. Where a requirement is a matter of \
judgement, show the text that you judged."""

_VERDICT = """\
**{step}write the verdict** to `{status_file}`:
`{{"status": "success"}}`, or \
`{{"status": "failure", "error": "what was expected, and what happened"}}`.
Either may carry `"notes": ["..."]`. If the text above names another status file, this path wins: \
no other is read."""

_WRITE_IN_PLACE = " The path is a link: write to it with `>` in the shell, and do not replace it."

_STORED_DIFFERED = """\
## The earlier proof no longer holds

This spec passed before, and its proof now gives other output (`-` expected, `+` got). That may be \
a regression, or a harmless change. Judge against the spec, not against the old proof; a pass now \
needs a new proof."""

_NEW_DIFFERED = """\
## Your proof did not hold

An earlier attempt reported success, but on a clean copy its proof gave other output (`-` \
expected, `+` got). Judge again from the start. If the project is at fault, report a failure; a \
pass needs a proof that holds."""


def build_prompt(
    spec: Spec, workdir: str, stored_mismatch: str | None = None, new_mismatch: str | None = None
) -> str:
    parts = [_OPENING, spec.text]
    allowed = ", ".join(f"`{glob}`" for glob in spec.settings.edits)
    parts.append(
        _TASK.format(
            edits=f" The exception: files that match {allowed} may change." if allowed else "",
            place=_REAL_FILES if spec.soft else _DISPOSABLE,
        )
    )
    if spec.settings.setup or spec.settings.services:
        parts.append(_prepared(spec))
    for heading, mismatch in ((_STORED_DIFFERED, stored_mismatch), (_NEW_DIFFERED, new_mismatch)):
        if mismatch:
            parts.append(f"{heading}\n\n{_fenced(mismatch)}")
    if spec.uses_proofs:
        parts.append(_PROOF.format(proof_file=f"{workdir}/{PROOF_FILE}"))
    verdict = _VERDICT.format(
        step="2. Last, " if spec.uses_proofs else "Last, ", status_file=f"{workdir}/{STATUS_FILE}"
    )
    parts.append(verdict + (_WRITE_IN_PLACE if spec.soft else ""))
    return "\n\n".join(parts) + "\n"


def _prepared(spec: Spec) -> str:
    facts = []
    if spec.settings.services:
        hosts = ", ".join(f"`{name}`" for name in spec.settings.services)
        facts.append(f"These services are running, each at its name: {hosts}.")
    if spec.settings.setup:
        facts.append("The spec's `setup` commands have already run.")
    if spec.uses_proofs:
        facts.append("The same will be true when the proof runs.")
    return " ".join(facts)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
