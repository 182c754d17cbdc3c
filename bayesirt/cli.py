"""The command line. It imports the library only once it has work to do."""

import argparse
import io
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import bayesirt as irt
from bayesirt.errors import listing, silenced

if TYPE_CHECKING:
    import pandas as pd

OK, BAD_INPUT, FAILED_DIAGNOSTICS, INTERRUPTED = 0, 2, 3, 130
_FIT, _REPORT = "fit.nc", "report.html"
_TABLES = ("coefficients", "variances", "items", "persons", "diagnostics")
_NOT_CSV = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".sav", ".dta", ".json", ".jsonl", ".tsv", ".gz", ".nc")
_CLASS_TABLES = ("classes", "class_shares", "class_differences")
_ANCHOR_TABLES = ("anchor_drift",)
_TRAIT_TABLES = ("loadings", "omega")


def _file_or_stdout(text: str) -> Path:
    return Path("/dev/stdout" if text == "-" else text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayesirt",
        description="Bayesian item response theory.",
        epilog=f"Exit codes: {OK} success, {BAD_INPUT} bad input, {FAILED_DIAGNOSTICS} the fit failed its diagnostics.",
    )
    parser.add_argument("--version", action="version", version=irt.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="fit a model; write its tables, the saved fit and a report")
    fit.add_argument("spec", type=Path, metavar="SPEC.toml", help="the model, and how to read the data")
    fit.add_argument("data", type=Path, nargs="?", metavar="DATA", help="in place of the data that the spec names")
    fit.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    fit.add_argument("--seed", type=int, help="in place of the spec's")
    fit.add_argument("--overwrite", action="store_true", help="replace a different fit that DIR holds")
    fit.set_defaults(run=_fit)

    score = commands.add_parser("score", help="score new persons with a saved fit")
    score.add_argument("fit", type=Path, metavar="FIT.nc")
    score.add_argument("data", type=Path, metavar="DATA", help="laid out like the fitted data")
    score.add_argument("-o", "--output", type=_file_or_stdout, required=True, metavar="SCORES.csv")
    score.add_argument("--no-collateral", action="store_true", help="use the responses alone")
    reading = score.add_mutually_exclusive_group()
    reading.add_argument("--encoding", default="utf-8-sig", help="that of DATA, if it is text")
    reading.add_argument("--spec", type=Path, metavar="SPEC.toml", help="read DATA as this spec's [data] says")
    score.set_defaults(run=_score)

    report = commands.add_parser("report", help="write the HTML report of a saved fit")
    report.add_argument("fit", type=Path, metavar="FIT.nc")
    report.add_argument("-o", "--output", type=_file_or_stdout, required=True, metavar="REPORT.html")
    report.add_argument("--persons", action="store_true", help="list individual persons")
    report.set_defaults(run=_report)
    for command in (fit, score, report):
        command.add_argument("--ci-prob", type=float, metavar="P", help="the width of intervals (default: ArviZ's)")
    return parser


def _say(text: str, stream: TextIO | None = None) -> None:
    """Print, and carry on if nobody is reading: the files matter more."""
    stream = stream or sys.stdout
    try:
        print(text, file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # else Python tries again as it exits


def _say_where(what: str, output: Path) -> None:
    from bayesirt.storage.atomic import is_stream

    _say(f"{what}: {output}", sys.stderr if is_stream(output) else None)


def _protect(inputs: list[Path | None], outputs: list[Path]) -> None:
    for output in outputs:
        if any(own and own.is_file() and output.exists() and own.samefile(output) for own in inputs):
            raise irt.DataError(f"Writing {output} would overwrite an input. Choose another place with -o.")


def _protect_saved_fit(output: Path) -> None:
    if output.suffix == ".nc" and output.is_file():
        raise irt.DataError(f"Writing {output} would overwrite a saved fit. Choose another place with -o.")


def _is_rerun(saved: Path, model: "irt.Model", options: dict[str, Any]) -> bool:
    """Whether a file holds a fit of this model to this data, made with these options."""
    from bayesirt.sampling.record import Request
    from bayesirt.storage.netcdf import fingerprint

    try:
        earlier = irt.load(saved).draws
    except irt.DataError:
        return False
    is_same_request = earlier.record.options == Request(**options).options
    return is_same_request and fingerprint(earlier.design) == fingerprint(model.design)


def _save(fit: "irt.Fit", path: Path) -> None:
    """Save a fit, if need be somewhere else, since this process is the only one to have it."""
    try:
        fit.save(path)
    except OSError as error:
        rescued = fit.save(Path(tempfile.mkdtemp(prefix="bayesirt-"), path.name))
        raise OSError(f"{error}. The fit is in {rescued} instead.") from error


def _fit(arguments: argparse.Namespace) -> "irt.Fit":
    from bayesirt.api.specfile import SpecFile
    from bayesirt.results.items import for_reading
    from bayesirt.results.summaries import level
    from bayesirt.storage.spreadsheet import write_csv
    from bayesirt.summary import as_text, percent

    spec, folder, width = SpecFile.read(arguments.spec), arguments.output, level(arguments.ci_prob)
    model = spec.model(spec.responses(arguments.data))
    options: dict[str, Any] = (
        {"progressbar": sys.stderr.isatty()} | spec.fit | ({} if arguments.seed is None else {"seed": arguments.seed})
    )
    is_checked = model.design.spec.anchors is not None and not model.design.spec.keep_drifted
    names = _TABLES + _CLASS_TABLES * (model.design.classes > 1) + _ANCHOR_TABLES * is_checked
    names += _TRAIT_TABLES * bool(model.design.latent.scales.any())
    derived = [
        folder / _REPORT,
        *(folder / f"{name}.csv" for name in _TABLES + _CLASS_TABLES + _ANCHOR_TABLES + _TRAIT_TABLES),
    ]
    inputs = [arguments.spec, arguments.data, *spec.files]
    _protect(inputs, [folder / f"{name}.csv" for name in names])
    earlier = [
        path
        for path in derived
        if path.exists() and not any(own and own.exists() and own.samefile(path) for own in inputs)
    ]
    held = [path.name for path in [folder / _FIT, *earlier] if path.exists()]
    if held and not arguments.overwrite and not _is_rerun(folder / _FIT, model, options):
        raise irt.DataError(
            f"{folder} holds {listing(held)}, which are not from this model, data and seed. "
            "Choose another folder with -o, or give --overwrite to replace them."
        )
    # Whatever would stop the saving must show before the sampling.
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()

    fit = model.fit(**options)
    _save(fit, folder / _FIT)
    for path in earlier:
        path.unlink()
    tables: dict[str, pd.DataFrame] = {"diagnostics": fit.diagnose().table, "classes": fit.classes()}
    tables |= {name: getattr(fit, name)(ci_prob=width) for name in names if name not in tables}
    for name in names:
        write_csv(tables[name], folder / f"{name}.csv")
    _say(f"{fit._summary(width).text()}\n\nItems ({percent(width)} intervals)\n{as_text(for_reading(tables['items']))}")
    _say(f"\n{fit.diagnose().verdict}\nTables and the saved fit are in {folder}")
    _say_where("Report", fit.report(folder / _REPORT, ci_prob=width))
    return fit


def _score(arguments: argparse.Namespace) -> "irt.Fit":
    from bayesirt.api.specfile import SpecFile
    from bayesirt.data.like_fitted import read_file_like
    from bayesirt.storage.spreadsheet import write_csv

    _protect([arguments.fit, arguments.data, arguments.spec], [arguments.output])
    _protect_saved_fit(arguments.output)
    if arguments.output.suffix.lower() in _NOT_CSV:
        raise irt.DataError(
            f"Scores are written as CSV, which {arguments.output} would not be taken for. Name it .csv."
        )
    fit = irt.load(arguments.fit)
    new: Any = (
        SpecFile.read(arguments.spec).responses(arguments.data)
        if arguments.spec
        else read_file_like(fit.data, arguments.data, arguments.encoding)
    )
    scores = fit.score(new, collateral=not arguments.no_collateral, ci_prob=arguments.ci_prob)
    write_csv(scores, arguments.output)
    _say_where(f"Scores of {len(scores):,} persons", arguments.output)
    return fit


def _report(arguments: argparse.Namespace) -> "irt.Fit":
    _protect([arguments.fit], [arguments.output])
    _protect_saved_fit(arguments.output)
    fit = irt.load(arguments.fit)
    _say_where("Report", fit.report(arguments.output, persons=arguments.persons, ci_prob=arguments.ci_prob))
    return fit


def _show_warning(message: Any, *_: Any) -> None:
    _say(f"warning: {message}", sys.stderr)


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may lie outside the terminal's encoding
    try:
        with warnings.catch_warnings(), silenced(irt.ConvergenceWarning):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            diagnosis = arguments.run(arguments).diagnose()
    except (irt.DataError, irt.ModelError, OSError) as error:
        _say(f"error: {error}", sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    if not diagnosis.ok:
        _say(f"The fit failed its diagnostics. {' '.join(diagnosis.problems)}", sys.stderr)
    return OK if diagnosis.ok else FAILED_DIAGNOSTICS
