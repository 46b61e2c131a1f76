"""What `accept` prints and asks. All of it is masked here."""

from collections.abc import Callable
from typing import Literal

from mdtest.report.screen import Line, Screen, Style
from mdtest.review.proposal import Question
from mdtest.review.terminal import read_answer

Answer = Literal["accept", "reject", "skip"]
_ANSWERS: dict[str, Answer] = {
    **dict.fromkeys(("a", "accept", "y", "yes"), "accept"),
    **dict.fromkeys(("r", "reject", "n", "no"), "reject"),
    **dict.fromkeys(("s", "skip"), "skip"),
}
_DIFF_STYLES: dict[str, Style] = {"+": "green", "-": "red", "$": "bold", ">": "bold", "@": "dim"}


class Dialog:
    def __init__(
        self, screen: Screen, mask: Callable[[str], str], mode: Literal["ask", "yes", "show"]
    ) -> None:
        self._screen, self._mask, self.mode = screen, mask, mode

    def say(self, text: str, style: Style = "", indent: int = 0) -> None:
        lines = self._mask(text).split("\n")
        self._screen.show([" " * indent, (line, style)] for line in lines)

    def tell(self, label: str, text: str, style: Style) -> None:
        """How a spec's review ended, or a warning about it."""
        first, *rest = self._mask(text).split("\n")
        more: list[Line] = [["    ", line] for line in rest]
        self._screen.show([["  ", (f"{label}: ", style), first], *more])

    async def ask(self, question: Question) -> Answer:
        self.say(question.title, "cyan", 2)
        for requirement in question.requirements:
            self.say(requirement, "", 4)
        diff = self._mask("\n".join(question.diff)).split("\n") if question.diff else []
        self._screen.show(["    ", (line, _DIFF_STYLES.get(line[:1], ""))] for line in diff)
        for caution in question.cautions:
            self.say(f"! {caution}", "yellow", 4)
        if self.mode == "yes" and question.needs_person:
            remedy = f"review it on a terminal without --yes, or {question.if_rejected}"
            self.tell("skipped", f"{question.needs_person}; {remedy}", "yellow")
            return "skip"
        if self.mode != "ask":
            return "accept" if self.mode == "yes" else "skip"
        while (typed := await read_answer("  [a]ccept, [r]eject or [s]kip? ")) is not None:
            if answer := _ANSWERS.get(typed.lower()):
                if answer == "reject":
                    self.tell("rejected", question.if_rejected, "red")
                return answer
        self.say("")
        return "skip"
