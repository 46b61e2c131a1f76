"""Choices that belong to one run rather than to the project. Each is a flag of the same name."""

from dataclasses import dataclass

from mdtest.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Options:
    replay_only: bool = False
    """Never call a model."""
    rejudge: bool = False
    """Judge again even where the stored proof holds."""
    update_proofs: bool = False
    """Store proofs, and accept rejudged ones, even with CI=true."""
    fail_on_flaky: bool = False
    changed: bool = False
    """Skip a spec whose checksum is that of its last success."""
    prefer_session: bool = False
    """Use the access token of the user's Claude login."""
    keep_containers: bool = False

    def __post_init__(self) -> None:
        if self.replay_only and self.rejudge:
            raise UsageError("--rejudge needs the model and --replay-only forbids it; drop one")
