"""One failure as it is understood so far. Each refinement is a function that may change it."""

from dataclasses import dataclass, field

from gpudoctor.diagnosis.log.circumstances import Circumstances
from gpudoctor.logs.events import Event
from gpudoctor.model.finding import Confidence, Evidence


@dataclass
class Case:
    root: Event
    followers: list[Event]
    circumstances: Circumstances
    suspects: list[str]  # the likeliest first
    confidence: Confidence  # in the first
    summary: str
    rank: int | None
    ranks: list[int] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fix: list[str] = field(default_factory=list)  # before the cause's own

    @property
    def is_stated(self) -> bool:
        return self.root.signature.role in ("cause", "program")

    @property
    def events(self) -> list[Event]:
        return [self.root, *self.followers]

    def settle(self, cause: str, summary: str) -> None:
        self.suspects, self.confidence, self.summary = [cause], "likely", summary

    def put_first(self, cause: str) -> None:
        self.suspects = [cause, *(other for other in self.suspects if other != cause)]
