"""report.html: one file that loads nothing, and reads well without its script."""

import base64
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from mdtest.report import describe
from mdtest.report.commands import defuse_markup
from mdtest.report.fold import RunSummary, SpecSummary, iso
from mdtest.report.html.evidence import Evidence
from mdtest.report.html.timeline import lay_out
from mdtest.text import printable, shorten


@cache
def template() -> Template:
    environment = Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
        undefined=StrictUndefined,
        finalize=_printable,
    )
    environment.filters.update(duration=describe.duration, cost=describe.cost)
    environment.filters.update(diff=_diff, clip=shorten)
    return environment.from_string(_asset("page.html.jinja"))


def render(run: RunSummary) -> Iterator[str]:
    script = _asset("page.js")
    specs = sorted(run.specs, key=_priority)
    page = template().stream(
        run=run,
        totals=run.totals,
        specs=specs,
        order={spec.result.slug: number for number, spec in enumerate(run.specs, 1)},
        started=iso(run.start)[:19].replace("T", " ") if run.start else "",
        timeline=lay_out(specs),
        evidence=Evidence(run.folder, specs),
        describe=describe,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
    )
    page.enable_buffering(200)
    yield from map(defuse_markup, page)


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _priority(spec: SpecSummary) -> tuple[bool, bool]:
    result = spec.result
    return not result.failed, not (result.trust == "rejudged" or result.flaky)


def _printable(value: object) -> object:
    return printable(value) if type(value) is str else value


def _diff(text: str) -> Markup:
    line = Markup('<span class="{}">{}\n</span>')
    lines = printable(text).rstrip("\n").split("\n")
    body = Markup().join(line.format(describe.diff_line_kind(text), text) for text in lines)
    return Markup('<pre class="diff">{}</pre>').format(body)
