"""Credentials reach the agent alone, and no secret is printed or stored."""

import json
import random
import time

import pytest

from support.desk import KEY
from support.recording import Turn, fails, passes

TOKEN = 'tok/en"with+signs'


def everything_written(desk, outcome):
    files = [path for path in desk.path.rglob("*") if path.is_file()]
    return outcome.output.encode() + b"".join(path.read_bytes() for path in files)


def test_only_the_agent_gets_credentials(desk, monkeypatch):
    monkeypatch.setenv("AWS_SECRET", "aws-secret-value")
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-agent")
    desk.settings('agent_env = "AWS_SECRET"', 'init = "true"')
    desk.write("a.txt", "a\n")
    desk.spec("a", passes("$ cat a.txt", "a"), setup="true", teardown="true")
    desk.run().expect(0)
    assert {call.kind for call in desk.backend.calls} >= {"init", "setup", "proof", "teardown"}
    for call in desk.backend.calls:
        given = {"ANTHROPIC_API_KEY", "AWS_SECRET", "OPENAI_API_KEY"} & set(call.env)
        assert given == ({"ANTHROPIC_API_KEY", "AWS_SECRET"} if call.kind == "agent" else set())


def test_agent_env_counts_as_having_credentials(desk, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    desk.spec("a")
    desk.run("--agent-env", "CLAUDE_CODE_USE_BEDROCK").expect(3)
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    desk.run("--agent-env", "CLAUDE_CODE_USE_BEDROCK").expect(0)


def test_no_secret_is_printed_or_stored_wherever_it_turns_up(desk, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("PEM", "-----BEGIN-----\nfirst-line-of-key\nsecond-line-of-key\n")
    monkeypatch.setenv("SHORT", "visible")
    desk.settings('pass_env = ["TOKEN", "PEM", "SHORT"]', 'artifacts = "out*"')
    leak = f"{KEY} {TOKEN} {json.dumps(TOKEN)} second-line-of-key visible"
    runs = (f"put out.txt {leak}", f"put out-{KEY} x")
    desk.spec("verdict", fails(leak, says=leak, runs=runs))
    desk.spec("status", Turn(status=leak))
    desk.spec("notes", Turn(status=json.dumps({"status": "success", "notes": [leak]})))
    desk.spec("setup", setup=["printenv TOKEN", "printenv PEM", "false"])
    desk.spec("mismatch", passes("$ printenv TOKEN", KEY))

    outcome = desk.run("--stream", "--junit", "out/junit.xml").expect(1)

    written = everything_written(desk, outcome)
    for part in (KEY, "with+signs", "line-of-key"):
        assert part.encode() not in written
    assert '*** *** "***" *** visible' in outcome.results["specs/verdict.md"]["error"]


@pytest.mark.parametrize("seed", range(3))
def test_a_secret_at_any_place_in_a_long_text_is_not_left_in_half(desk, seed):
    chance = random.Random(seed)
    for number in range(6):
        around = "x" * chance.randrange(len(KEY))
        said = around + KEY * chance.choice([10, 120, 500, 4000]) + around
        desk.spec(str(number), chance.choice([fails(said), Turn(status=said), Turn(says=said)]))
    written = everything_written(desk, desk.run("--stream"))
    assert b"sk-dum" not in written
    assert b"3456789" not in written


def test_a_key_that_the_agent_has_cut_short_is_masked_too(desk, monkeypatch):
    key = "sk-ant-api03-" + random.Random(0).randbytes(40).hex()
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    pieces = [key[start : start + 20] for start in range(len(key) - 20)] + [key[:70], key[31:]]
    desk.spec("a", fails(" ".join([*pieces, "sk-ant-api03-exam"])))
    assert desk.run().result["error"] == "*** " * len(pieces) + "sk-ant-api03-exam"


def log_in(desk, monkeypatch, expires_in):
    login = {"accessToken": "access-token", "refreshToken": "refresh-token"}
    login["expiresAt"] = (time.time() + expires_in) * 1000
    home = desk.path.parent / "home"
    (home / ".claude").mkdir(parents=True)
    (home / ".claude/.credentials.json").write_text(json.dumps({"claudeAiOauth": login}))
    monkeypatch.setenv("HOME", str(home))


def test_the_login_is_read_only_on_request_and_only_its_access_token_passed(desk, monkeypatch):
    log_in(desk, monkeypatch, 3600)
    desk.spec("a", passes(says="I hold access-token"))
    outcome = desk.run("--prefer-session", "--stream").expect(0)
    env = desk.backend.made("agent")[0].env
    assert env["CLAUDE_CODE_OAUTH_TOKEN"] == "access-token"
    assert "ANTHROPIC_API_KEY" not in env
    assert "refresh-token" not in str(env)
    assert b"access-token" not in everything_written(desk, outcome)

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert desk.run().expect(3).result["reason"] == "auth"


def test_an_expired_login_says_so(desk, monkeypatch):
    log_in(desk, monkeypatch, -1)
    desk.spec("a")
    assert "has expired" in desk.run("--prefer-session").expect(0).output
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "has expired" in desk.run("--prefer-session").expect(3).result["error"]
