"""From a command's result to the formats that were asked for. No secret passes this point."""

import dataclasses
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from gpudoctor.doctor.masking.secrets import without_secrets
from gpudoctor.doctor.output import streams
from gpudoctor.doctor.output.files import write_file
from gpudoctor.doctor.reporting import Format, Result
from gpudoctor.model.report import Report


def redacted(result: Result) -> Report:
    # Beside the variables, which tell that a bare value in a summary is a secret.
    return without_secrets((result.report, result.snapshot and result.snapshot.host.variables))[0]


def deliver(
    result: Result, printed: Format, files: Mapping[Format, Path], stream: TextIO | None = None
) -> None:
    result = dataclasses.replace(result, report=redacted(result))
    try:
        streams.write(_render(printed, result, stream), stream)
    finally:
        for kind, path in files.items():
            write_file(path, _render(kind, result, stream))
    if printed is Format.github:
        from gpudoctor.doctor.output.github import append_summary

        append_summary(result.report)


def _render(kind: Format, result: Result, stream: TextIO | None) -> str:
    if result.paste and kind in (Format.terminal, Format.markdown):
        return result.paste
    if kind is Format.terminal:
        from gpudoctor.doctor.output.terminal import report_lines

        preamble = without_secrets(streams.rendered(result.preamble(), stream)) if result.preamble else ""
        lines = report_lines(result.report, streams.console(stream).width, overview=result.overview)
        return preamble + streams.rendered(lines, stream)
    if kind is Format.github:
        from gpudoctor.doctor.output.github import render_annotations

        return _render(Format.terminal, result, stream) + render_annotations(result.report)
    if kind is Format.html:
        from gpudoctor.doctor.output.html.page import render_html

        return render_html(result.report, without_secrets(result.snapshot))
    # The rest need only the report, and are imported by name so that a run pays for no format but its own.
    module = importlib.import_module(f"gpudoctor.doctor.output.{kind.value}")
    text: str = getattr(module, f"render_{kind.value}")(result.report)
    return text
