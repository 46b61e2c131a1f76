"""The real agents, given the errors that providers send, and the defaults that the manual names."""

import json

import pytest

from support import engine as engines
from support.machine import REPOSITORY
from support.script import success

MANUAL = (REPOSITORY / "docs/agents.md").read_text()
SUBSCRIPTION = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "dummy-token"}
SPENT = {
    "anthropic-ratelimit-unified-status": "rejected",
    "anthropic-ratelimit-unified-representative-claim": "five_hour",
}
NO_CREDIT = {"message": "Your credit balance is too low to access the Anthropic API."}


def http(status, **details):
    return f"@http {status} {json.dumps(details)}"


@pytest.mark.parametrize(
    ("agent", "env", "answer", "remedy"),
    [
        ("claude-code", {}, http(400, error=NO_CREDIT), "add credit"),
        ("claude-code", SUBSCRIPTION, http(429, headers=SPENT), "wait until it resets"),
        ("codex", {}, http(200, error={"code": "insufficient_quota"}), "add credit"),
    ],
    ids=["credit", "subscription", "quota"],
)
def test_an_account_that_cannot_pay_stops_the_run_once(project, agent, env, answer, remedy):
    engines.default_image(agent)
    project.spec("a", answer)
    project.spec("b", success())

    run = project.run("--agent", agent, "--jobs", 1, env=env).expect(3)

    assert list(run.verdicts.values()) == [("error", "auth"), ("skipped", "stopped")]
    assert remedy in run.results["specs/a.md"]["error"]
    (request,) = project.model.requests()
    assert f"`{request['body']['model']}`" in MANUAL


def test_codex_is_retried_after_an_overload_and_has_no_web_search_or_sub_agents(project):
    engines.default_image("codex")
    project.spec("a", '@http 200 x1 {"error": {"code": "server_is_overloaded"}}', success())
    # A model that Codex does not know gets other tools.
    project.spec("b", success(), model="unknown")

    run = project.run("--agent", "codex", "--proof", "off").expect(0)

    assert run.results["specs/a.md"]["attempts"] == 2
    offered = json.dumps([request["body"] for request in project.model.requests()])
    assert "exec_command" in offered
    for tool in ("web_search", "spawn_agent", "multi_agent_v1"):
        assert f'"{tool}"' not in offered
