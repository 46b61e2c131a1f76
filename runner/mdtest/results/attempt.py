"""What one attempt leaves in the run's folder."""

from anyio import to_thread

from mdtest.events import ChangedFile, Phase
from mdtest.files import make_folder
from mdtest.results.journal import Journal
from mdtest.results.transcript import Transcript

_LISTED_CHANGES = 1000


class AttemptLog:
    def __init__(self, journal: Journal, slug: str, number: int) -> None:
        self.journal, self.folder = journal, journal.folder.attempt(slug, number)
        self.transcript = Transcript(journal, slug, number)
        self.warnings: list[str] = []
        self.artifacts: dict[str, None] = {}
        self.refused_hosts: dict[str, None] = {}
        self._changes: dict[str, tuple[ChangedFile, str]] = {}
        self._kept_by: dict[str, Phase] = {}

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def save(self, name: str, text: str) -> None:
        self.journal.save(self.folder / name, text)

    async def keep(self, name: str, data: bytes, phase: Phase) -> None:
        """Save a sandbox's file. An earlier one of that name moves into its phase's folder."""
        masked = await to_thread.run_sync(self.journal.secrets.mask_bytes, data)
        if (earlier := self._kept_by.get(name)) and self.journal.is_writing:
            with self.journal.saving():
                moved = self.folder / earlier / name
                (self.folder / name).rename(make_folder(moved.parent) / moved.name)
        self._kept_by[name] = phase
        self.journal.save(self.folder / name, masked)

    def add_change(self, file: ChangedFile, diff: str) -> None:
        self._changes[file.path] = file, diff or f"{file.kind}: {file.path}\n"

    def changed_files(self) -> tuple[ChangedFile, ...]:
        """By path. Where there are too many to list, added files are left out first."""
        files = sorted(
            (file for file, _ in self._changes.values()), key=lambda f: f.kind == "added"
        )
        return tuple(sorted(files[:_LISTED_CHANGES], key=lambda file: file.path))

    def close(self) -> None:
        self.transcript.close()
        if self._changes:
            self.save("changes.diff", "".join(diff for _, diff in self._changes.values()))
