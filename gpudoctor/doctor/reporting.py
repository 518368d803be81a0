"""What the commands that report share: their output options and their exit code."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpudoctor.doctor.exit_codes import ExitCode
from gpudoctor.doctor.options import JsonOption
from gpudoctor.model.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from gpudoctor.model.report import Report
    from gpudoctor.model.snapshot import Snapshot


@dataclass(frozen=True)
class Result:
    report: "Report"
    preamble: "Callable[[], Iterable[RenderableType]] | None" = None  # tables or trees for the terminal
    overview: bool = True  # whether the terminal lists every check before the problems
    interrupted: bool = False
    snapshot: "Snapshot | None" = None  # for the figures of the HTML page
    paste: str | None = None  # Markdown, already masked, in place of the terminal's report
    delivered: Callable[[int], None] | None = None  # told the exit code, once all is written


class Format(str, Enum):
    terminal = "terminal"
    line = "line"
    json = "json"
    junit = "junit"
    github = "github"
    markdown = "markdown"
    prometheus = "prometheus"
    html = "html"


def _file_option(what: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Also write {what}.")


def _destinations(
    printed: Annotated[
        Format | None,
        typer.Option("--format", metavar="NAME", help=f"What to print: {', '.join(Format)}."),
    ] = None,
    as_json: JsonOption = False,
    json_file: Annotated[Path | None, _file_option("the report as JSON")] = None,
    junit: Annotated[Path | None, _file_option("JUnit XML")] = None,
    markdown: Annotated[Path | None, _file_option("Markdown")] = None,
    html: Annotated[Path | None, _file_option("one self-contained HTML page")] = None,
    prometheus: Annotated[Path | None, _file_option("a Prometheus textfile")] = None,
) -> tuple[Format, dict[Format, Path]]:
    """The format to print, and the files to write."""
    if as_json and printed not in (None, Format.json):
        raise InputError("--json and --format both say what to print; use --json-file for a second copy")
    files = {
        Format.json: json_file,
        Format.junit: junit,
        Format.markdown: markdown,
        Format.html: html,
        Format.prometheus: prometheus,
    }
    printed = Format.json if as_json else printed or Format.terminal
    return printed, {kind: path for kind, path in files.items() if path}


def require_separate_files(outputs: Iterable[Path], arguments: Mapping[str, Any]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace a file of the call."""
    from gpudoctor.doctor.output.files import require_writable

    given = [each for value in arguments.values() for each in (value if isinstance(value, list) else [value])]
    taken = {
        os.path.realpath(path) for path in given if isinstance(path, str | Path) and os.path.isfile(path)
    }
    for path in outputs:
        if str(path) == "-":
            raise InputError("to print a format, name it with --format; the file options take a path")
        require_writable(path)
        if os.path.realpath(path) in taken and not str(path).startswith("/dev/"):
            raise InputError(f"cannot write {path}: this call already uses that file")
        taken.add(os.path.realpath(path))


def _deliver(result: Result, printed: Format, files: Mapping[Format, Path]) -> int:
    from gpudoctor.doctor.output.delivery import deliver

    code = ExitCode.BUG
    try:
        deliver(result, printed, files)
        code = ExitCode.INTERRUPTED if result.interrupted else ExitCode(result.report.exit_code)
    except InputError:
        code = ExitCode.WRONG_CALL
        raise
    finally:
        if result.delivered:
            result.delivered(code)
    return code


def _unfinished(function: str, reason: str) -> Result:
    from gpudoctor.model.finding import undecided
    from gpudoctor.model.report import Report

    finding = undecided("examination", f"it did not finish: {reason}")
    return Result(Report(command=function.replace("_", "-"), status="incomplete", findings=[finding]))


def reporting(command: Callable[..., Result]) -> Callable[..., int]:
    """Give a command the output options, and make it deliver its result."""
    own = inspect.signature(command).parameters
    shared = inspect.signature(_destinations).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> int:
        from gpudoctor.doctor.backstop import last_words

        printed, files = _destinations(**{name: arguments.pop(name) for name in shared})
        result = None

        def report_unfinished(reason: str) -> None:
            if result is None:  # or the real report is already on its way out
                _deliver(_unfinished(command.__name__, reason), printed, files)

        with last_words(report_unfinished):
            require_separate_files(files.values(), arguments)
            result = command(**arguments)
            return _deliver(result, printed, files)

    parameters = [*own.values(), *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
