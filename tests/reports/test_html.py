"""report.html in headless Chromium."""

import os
import random
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from mdtest.files import write_file
from support.machine import program
from support.runs import every_ending, play_hostile, png, result

# Playwright's own 5 and 30 seconds are too few on a busy machine.
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def visit(browser):
    """Opens a run's page, and fails the test on any error or any request for another file."""
    pages, faults = [], []

    def open_page(run, **options):
        page = browser.new_page(**options)
        page.set_default_timeout(PATIENCE_MS)
        pages.append(page)
        url = (run.folder.path / "report.html").as_uri()
        page.on("pageerror", faults.append)
        page.on("console", faults.append)
        page.on("request", lambda r: r.url.startswith((url, "data:")) or faults.append(r.url))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def listed(page):
    return page.locator(".spec:not([hidden]) > summary b").all_inner_texts()


def test_the_page_leads_with_totals_and_failures_and_explains_each_spec(record, visit):
    page = visit(record().play(every_ending()))
    expect(page.locator("h1")).to_contain_text("Failed 3 failed, 1 error, 4 passed")
    assert listed(page)[:6] == ["Wrong", "Differs", "Slow", "Broken", "Rejudged", "Flaky"]
    expect(page.get_by_text("output of wrong")).to_be_visible()
    expect(page.locator(".spec[open] .prose strong")).to_have_text("works")

    page.locator(".lanes a[title^='specs/differs.md']").click()
    expect(page.locator(".diff .added", has_text="+12.05")).to_be_visible()
    expect(page.locator("#spec-4 .attempt")).to_have_count(2)


def test_filter_search_and_order_narrow_the_list(record, visit):
    page = visit(record().play([*every_ending(), result("long", duration_ms=9000)]))
    page.get_by_role("button", name="Failed 3").click()
    assert listed(page) == ["Wrong", "Differs", "Slow"]
    page.get_by_label("Search").fill("12.05 CART")
    assert listed(page) == ["Differs"]
    expect(page.get_by_role("status")).to_contain_text("1 of 10")
    page.keyboard.press("Escape")
    page.get_by_label("Order").select_option("time")
    assert (listed(page)[0], len(listed(page))) == ("Long", 10)


def test_the_keyboard_alone_finds_and_opens_a_spec(record, visit):
    page = visit(record().play(every_ending()))
    for key in ("j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("Sums the cart").first).to_be_visible()
    page.keyboard.type("/typo\n\n")
    expect(page.get_by_text("help has a typo")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_colour_scheme_until_told_otherwise(record, visit, scheme):
    page = visit(record().play([result("a")]), color_scheme=scheme)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert is_dark() == (scheme == "dark")
    page.get_by_role("button", name="Light / dark").click()
    assert is_dark() != (scheme == "dark")


def test_the_page_reads_on_a_phone_and_without_its_script(record, visit):
    size = {"width": 375, "height": 700}
    page = visit(record().play(every_ending()), java_script_enabled=False, viewport=size)
    page.get_by_text("specs/differs.md", exact=True).click()
    expect(page.get_by_text("+12.05")).to_be_visible()
    expect(page.get_by_label("Search")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_only_images_inside_the_runs_folder_are_embedded(record, visit, tmp_path):
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="hacked=1"/>'
    artifacts = {"a b.png": png(), "c.svg": svg, "page.html": "<b>", "link.png": ""}
    run, spec = record(), result("a", "failure")
    run.plan([spec])
    run.spec(spec, text="![remote](https://example.invalid/a.png)", artifacts=artifacts)
    (tmp_path / "outside.png").write_bytes(png())
    link = run.folder.attempt("a", 1) / "artifacts/link.png"
    link.unlink()
    link.symlink_to(tmp_path / "outside.png")
    page = visit(run.finish())

    expect(page.locator("img")).to_have_count(2)
    expect(page.get_by_alt_text("artifacts/a b.png")).to_have_js_property("naturalWidth", 240)
    expect(page.get_by_alt_text("c.svg")).to_have_js_property("naturalWidth", 9)


def test_the_files_of_an_attempts_earlier_sandboxes_are_shown_too(record, visit):
    run, spec = record(), result("a", "failure")
    run.plan([spec])
    run.spec(spec, artifacts={"page.png": png(20)})
    write_file(run.folder.attempt("a", 1) / "replay/artifacts/page.png", png(30))
    write_file(run.folder.attempt("a", 1) / "replay/services/db.log", "db of the replay")
    page = visit(run.finish())
    expect(page.get_by_alt_text("replay/artifacts/page.png")).to_be_visible()
    expect(page.locator("img")).to_have_count(2)
    expect(page.get_by_text("db of the replay")).to_have_count(1)


@pytest.mark.parametrize("seed", range(4))
def test_hostile_text_adds_nothing_to_the_page(record, visit, seed):
    run = play_hostile(record(), random.Random(seed))
    page = visit(run, bypass_csp=True)
    assert page.evaluate("window.hacked") is None
    expect(page.locator("#specs > .spec")).to_have_count(9)
    expect(page.locator("script")).to_have_count(1)
    expect(page.locator("img, [onerror], a[href^=javascript]")).to_have_count(0)
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", run.read("report.html"))


def test_a_thousand_specs_can_be_searched(record, visit):
    specs = [result(f"spec-{n}", "success" if n % 100 else "failure") for n in range(1000)]
    page = visit(record().play(specs))
    page.locator("#search").fill("try spec-777.")
    assert listed(page) == ["Spec 777"]
