"""Where a new proof or a file of faults goes: beside its spec, or into the run's folder."""

from collections.abc import Callable

from mdtest.proofs.stored import store_beside
from mdtest.results.journal import Journal
from mdtest.run.config import RunConfig


def store(
    path: str, text: str, config: RunConfig, journal: Journal, warn: Callable[[str], None]
) -> bool:
    """Return whether it was written to the checkout. `path` is from the workdir."""
    if config.may_update:
        try:
            store_beside(path, config.project.workdir, text)
            return True
        except OSError as error:
            where = "it is under proofs/ in the run's folder"
            warn(f"{path}: cannot be written ({error.strerror}); {where}")
    keep_for_review(path, text, journal)
    return False


def keep_for_review(path: str, text: str, journal: Journal) -> None:
    journal.save(journal.folder.path / "proofs" / path, text)
