"""What `mdtest shell` refuses before it opens a sandbox."""

import socket

import pytest

BLOCK = "```console\n$ true\n```\n"


def refusal(desk, *args):
    outcome = desk.mdtest("shell", desk.spec("a"), "-c", "true", *args).expect(2)
    assert desk.backend.sandboxes == []
    return outcome.stderr


@pytest.mark.parametrize("port", ["0", "70000", "http", "0.0.0.0:80:80", "80:"])
def test_a_port_must_be_one_or_two_numbers(desk, port):
    assert "is not a port" in refusal(desk, "-p", port)


def test_a_port_that_is_taken(desk):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"-p 0:{port} takes any free port" in refusal(desk, "-p", port)


def test_until_lists_the_checks_that_it_could_mean(desk):
    assert "has no proof" in refusal(desk, "--until", "1")
    names = ("Adds one", "Adds two", "Lists")
    desk.write("specs/__proofs__/a.md", "".join(f"## {name}\n{BLOCK}" for name in names))

    assert refusal(desk, "--until", "adds").endswith("1  Adds one\n   2  Adds two\n")
    assert "fits no check" in refusal(desk, "--until", "4")
