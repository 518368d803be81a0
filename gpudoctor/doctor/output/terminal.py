"""The report as people read it: a line for each check, then each problem with its evidence and fix."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from gpudoctor.doctor.output.text import inert, printable
from gpudoctor.doctor.output.wording import gate_notes, heading_word, non_problems, place, problems, totals
from gpudoctor.model.finding import Evidence, Finding
from gpudoctor.model.report import Report

_LABELS = {
    "pass": ("ok", "green"),
    "fail": ("FAIL", "bold red"),
    "warn": ("warn", "bold yellow"),
    "unknown": ("????", "bold magenta"),
    "skip": ("skip", "dim"),
}
_GUTTER = "bold blue"
_LONGEST_QUOTE = 400
_MOST_CONSEQUENCES = 8


def report_lines(report: Report, width: int, *, overview: bool = True) -> Iterator[Text]:
    """With `overview`, every check gets a line first; without, those that found no problem come last."""
    found = problems(report)
    others = non_problems(report)
    if overview:
        yield from _overview([*others, *found], width)
    for finding in found:
        yield from _finding_lines(finding, width)
        yield Text()
    if not overview:
        yield from _overview(others, width)
    for note in gate_notes(report):
        yield from _hanging(Text(), note, width)
    counts, more = f"{totals(report)}.", f"More: gpudoctor causes {found[0].cause}" if found else ""
    if len(counts) + len(more) < width:
        yield Text(f"{counts} {more}".rstrip(), "bold")
    else:
        yield from _hanging(Text(), counts, width, style="bold")
        if more:
            yield Text(more, "bold")  # whole, so that it can be copied


def finding_as_text(finding: Finding) -> str:
    return inert("\n".join(line.plain for line in _finding_lines(finding, 100)))


def _overview(findings: list[Finding], width: int) -> Iterator[Text]:
    """Checks that did not run for one reason share a line, so that the cause stays at the eye."""
    rows: dict[object, list[Finding]] = {}
    for finding in findings:
        is_idle = finding.status in ("unknown", "skip")
        key = (finding.status, finding.summary, *finding.notes, *finding.fix) if is_idle else id(finding)
        rows.setdefault(key, []).append(finding)
    column = max((len(row[0].check) for row in rows.values() if len(row) == 1), default=0)
    for finding, *alike in rows.values():
        label, style = _LABELS[finding.status]
        lead = Text.assemble("  ", (f"{label:<6}", style))
        is_problem = finding.status in ("fail", "warn")
        if alike:
            checks = ", ".join(dict.fromkeys(each.check for each in (finding, *alike)))
            yield from _hanging(lead, f"{checks}: {finding.summary}", width)
        else:
            lead.append(f"{printable(finding.check):<{column}}  ")
            pointer = f"see {finding.cause} below" + (" (ignored)" if finding.ignored else "")
            yield from _hanging(lead, pointer if is_problem else finding.summary, width)
        if not is_problem:
            yield from _advice(finding, " " * 8, width)
    if findings:
        yield Text()


def _finding_lines(finding: Finding, width: int) -> Iterator[Text]:
    lead = Text(f"{heading_word(finding)}[{finding.cause or finding.check}]: ", _LABELS[finding.status][1])
    yield from _hanging(lead, finding.summary, width, indent=2, style="bold")
    margin = max([2, *(len(str(item.line)) for item in finding.evidence if item.line)])
    source = None
    for item in finding.evidence:
        if item.source != source:
            source = item.source
            yield Text.assemble((" " * margin + "--> ", _GUTTER), printable(place(item)))
        yield from _quote(item, margin, width)
    yield from _advice(finding, " " * (margin + 1), width)
    if finding.consequences:
        yield Text("  What followed from it:", "bold")
        for consequence in finding.consequences[:_MOST_CONSEQUENCES]:
            lines = [item.line for item in consequence.evidence if item.line]
            yield from _hanging(
                Text(f"  - line {lines[0]}: " if lines else "  - "), consequence.summary, width
            )
        if (hidden := len(finding.consequences) - _MOST_CONSEQUENCES) > 0:
            yield Text(f"  - and {hidden} more (see --json)")
    if finding.confidence != "certain":
        yield Text(f"  Confidence: {finding.confidence}.", "dim")


def _quote(item: Evidence, margin: int, width: int) -> Iterator[Text]:
    text, mark = printable(item.text), printable(item.mark)
    start = text.find(mark) if mark else -1
    skip = max(0, min(start - _LONGEST_QUOTE // 4, len(text) - _LONGEST_QUOTE))
    text = ("..." if skip else "") + text[skip:]
    text = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
    start = text.find(mark, max(0, start - skip)) if start >= 0 else -1
    gutter = Text(" " * margin + " |  ", _GUTTER)
    pieces = textwrap.wrap(text, max(20, width - margin - 5), drop_whitespace=False, break_on_hyphens=False)
    noted = not item.note
    for number, piece in enumerate(pieces):
        first = Text(f"{item.line or '':>{margin}} |  ", _GUTTER)
        yield Text.assemble(gutter if number else first, piece.rstrip())
        if 0 <= start < len(piece):
            carets = " " * cell_len(piece[:start]) + "^" * cell_len(piece[start : start + len(mark)].rstrip())
            fits = len(gutter) + len(carets) + 1 + len(item.note) <= width
            yield Text.assemble(gutter, (f"{carets} {printable(item.note) if fits else ''}".rstrip(), "red"))
            noted |= fits
        start -= len(piece)
    if not noted:
        yield from _hanging(gutter, f"({item.note})", width, style="red")


def _advice(finding: Finding, indent: str, width: int) -> Iterator[Text]:
    if finding.ignored:
        yield from _hanging(Text.assemble(indent, ("= ignored: ", _GUTTER)), finding.ignored, width)
    for note in finding.notes:
        yield from _hanging(Text.assemble(indent, ("= note: ", _GUTTER)), note, width)
    for step in finding.fix:
        words, *commands = step.split("\n")
        yield from _hanging(Text.assemble(indent, ("= help: ", "bold cyan")), words, width)
        for command in commands:  # never wrapped, so that it can be copied
            yield Text(f"{indent}          {printable(command)}", "cyan")


def _hanging(lead: Text, text: str, width: int, indent: int | None = None, style: str = "") -> Iterator[Text]:
    if indent is None:
        indent = len(lead) if len(lead) < width // 2 else 4
    lines = textwrap.wrap(
        printable(text),
        max(width, 20),
        initial_indent=" " * len(lead),
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    yield Text.assemble(lead, (lines[0].lstrip() if lines else "", style))
    for line in lines[1:]:
        yield Text(line, style)
