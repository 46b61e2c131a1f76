"""The proof's parser and matcher."""

import random
import re
from contextlib import asynccontextmanager

import anyio
import pytest

from mdtest.proofs.format import ProofFormatError, parse_proof
from mdtest.proofs.replayer import Replayer
from mdtest.proofs.stored import as_stored, load_proof, store_proof, with_placeholder
from mdtest.sandbox.protocol import Step
from mdtest.specs.project import load_project
from mdtest.specs.spec import load_spec

WORDS = [
    "a",
    "é",
    " ",
    "\t",
    "#",
    "*",
    "[x]",
    "(",
    "\\",
    "`",
    "<b>",
    "$x",
    ">x",
    "\x1b",
    "---",
    "😀",
]


class Prints:
    """A sandbox whose commands print what they are told to."""

    def __init__(self, *steps):
        self._steps = steps

    @asynccontextmanager
    async def session(self, commands, env, timeout):
        async def steps():
            for text, code in self._steps:
                yield Step("exited", text.encode(), code)

        yield steps()


def check(session, *steps):
    sections = parse_proof("````console\n" + "\n".join(session) + "\n````")
    replayer = Replayer(sections, "/work.dir", str, lambda entry: None)
    return anyio.run(replayer.run, Prints(*steps), {}, 1)


def some_line(chance):
    return "x" + "".join(chance.choices(WORDS, k=chance.randrange(5)))


def test_commands_continuations_output_and_status_are_told_apart():
    (section,) = parse_proof(
        "# Title\n\n```sh\n$ not this\n```\n\nIt *works*\n---\n\n- in a list:\n\n"
        "  ```Console title\n  $ cat <<E\n  > one\n  >\n  > E\n  one\n  > quoted\n  [3]\n\n"
        "  $ true\n  $\n  ```\n"
    )
    assert (section.name, section.line) == ("It *works*", 7)
    assert [(s.command, s.output, s.code, s.line) for s in section.steps] == [
        ("cat <<E\none\n\nE", ["one", "> quoted"], 3, 13),
        ("true", [], 0, 21),
    ]


def test_a_block_below_an_html_tag_is_not_passed_over():
    assert parse_proof("<details>\n```console\n$ true\n```\n</details>")


def test_output_before_any_command_is_an_error_with_its_line():
    with pytest.raises(ProofFormatError) as caught:
        parse_proof("\n```console\nls\n```", first_line=10)
    assert caught.value.line == 12


@pytest.mark.parametrize(
    ("expected", "printed", "code", "holds"),
    [
        (["a"], "a", 0, True),
        (["a", "b"], "a\r\nb\r\n\r\n", 0, True),
        (["a", "", "b"], "a\r\r\n\rb", 0, True),
        pytest.param(["a"], "a" + "\r" * 10**6, 0, True, id="returns"),
        (["a"], "a \n", 0, False),
        (["a"], "\na\n", 0, False),
        (["a"], "a\n", 1, False),
        ([], "warning\n", 0, False),
        (["[1]"], "", 1, True),
        (["[1]"], "[1]\n", 0, False),
        (["[1]", "[0]"], "[1]\n", 0, True),
        ([r"id \d+ (re)"], "id 42\n", 0, True),
        ([r"id \d+ (re)"], "id 42 more\n", 0, False),
        ([r"a|b (re)"], "ab\n", 0, False),
        ([r"(?s).* (re)"], "a\nb\n", 0, False),
        ([".* (re)"], "", 0, False),
        (["( (re)"], "(\n", 0, False),
        (["{{WORKDIR}}/\\w (re)"], "/work.dir/x\n", 0, True),
        (["{{WORKDIR}}/\\w (re)"], "/work-dir/x\n", 0, False),
    ],
)
def test_output_matches_exactly_bar_line_ends_and_patterns(expected, printed, code, holds):
    assert check(["$ x", *expected], (printed, code)).holds is holds


def test_a_runaway_pattern_is_a_mismatch_and_not_a_hang():
    checked = check(["$ x", "(a+)+b (re)"], ("a" * 200, 0))
    assert not checked.holds
    assert "takes too long" in checked.mismatch("proof.md")


def test_the_diff_shows_only_the_lines_that_differ():
    expected = ["$ x", r"id \d+ (re)", "same", r"at \d+ (re)"]
    (failed,) = check(expected, ("id 1\nsame\nextra\nat 2\n", 0)).checks
    assert [line for line in failed.diff.splitlines() if line[0] in "+-"] == ["+extra"]


@pytest.mark.parametrize("seed", range(20))
def test_a_recorded_session_holds_and_any_change_to_its_output_does_not(seed):
    chance = random.Random(seed)
    outputs = [[some_line(chance) for _ in range(chance.randrange(1, 5))] for _ in range(3)]
    codes = [chance.choice([0, 0, 1, 255]) for _ in outputs]
    session = []
    for lines, code in zip(outputs, codes, strict=True):
        session += [f"$ {some_line(chance)}", *[f"> {some_line(chance)}"] * chance.randrange(2)]
        session += [f"{re.escape(s)} (re)" if chance.random() < 0.1 else s for s in lines]
        session += [f"[{code}]"] * bool(code) + [""] * chance.randrange(2)

    def holds():
        ending = chance.choice(["\n", "\r\n"])
        return check(session, *zip(map(ending.join, outputs), codes, strict=True)).holds

    assert holds()
    which = chance.randrange(3)
    lines, at = outputs[which], chance.randrange(len(outputs[which]))
    match chance.randrange(4):
        case 0:
            lines[at] += chance.choice(WORDS)
        case 1:
            del lines[at]
        case 2:
            lines.insert(at, some_line(chance))
        case 3:
            codes[which] ^= 1
    assert not holds()


@pytest.mark.parametrize("seed", range(5))
def test_any_text_is_parsed_or_refused_with_a_line(seed):
    chance = random.Random(seed)
    pieces = [
        *WORDS,
        "\n",
        "\n",
        "\n$ ",
        "\n> ",
        "\n```console\n",
        "\n```\n",
        "\n## ",
        "\n[1]",
        "\0",
    ]
    for _ in range(300):
        text = "".join(chance.choices(pieces, k=chance.randrange(40)))
        try:
            lines = [step.line for section in parse_proof(text) for step in section.steps]
        except ProofFormatError as error:
            lines = [error.line]
        assert all(1 <= line <= text.count("\n") + 1 for line in lines)


@pytest.mark.parametrize(
    "text",
    [
        "http://app:8080",
        "http://app/x",
        "http://[::1]/app",
        "postgres://app:secret@db/app",
        "//app",
        "~/app",
        "${HOME}/app",
        "$(pwd)/app",
        "src/*/app",
        "../app",
        "/apple",
        "/app.py",
        "/app@2",
    ],
)
def test_the_workdir_is_not_replaced_within_a_url_or_another_path(text):
    assert with_placeholder(text, "/app") == text


@pytest.mark.parametrize(
    "text", ["{}", "{}/x", "in {}.", "'{}'", "PATH=/bin:{}:x", "file://{}/x", "sqlite:///{}/db"]
)
def test_the_workdir_is_replaced_where_it_is_a_whole_path(text):
    assert with_placeholder(text.format("/app"), "/app") == text.format("{{WORKDIR}}")


@pytest.mark.parametrize("seed", range(10))
def test_whatever_is_stored_reads_back(tmp_path, seed):
    chance = random.Random(seed)
    (tmp_path / "a.md").write_text("It works.")
    spec = load_spec(load_project(tmp_path), "a.md")
    pieces = [*WORDS, "\n", "\x7f", "\x85", "\ufeff", *map(chr, [*range(1, 13), *range(14, 32)])]
    model, output = ("".join(chance.choices(pieces, k=size)) for size in (5, 300))
    content, proof = as_stored(f"```console\n$ x\n{output}\n```", spec, "agent", model)
    store_proof(spec, tmp_path, content)
    assert load_proof(spec, tmp_path).proof == proof
