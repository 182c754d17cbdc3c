"""The command line. It imports the library only once it has work to do."""

import argparse
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bayesirt as irt

if TYPE_CHECKING:
    import pandas as pd

OK, BAD_INPUT, FAILED_DIAGNOSTICS, INTERRUPTED = 0, 2, 3, 130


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
    fit.set_defaults(run=_fit)

    score = commands.add_parser("score", help="score new persons with a saved fit")
    score.add_argument("fit", type=Path, metavar="FIT.nc")
    score.add_argument("data", type=Path, metavar="DATA", help="laid out like the fitted data")
    score.add_argument("-o", "--output", type=Path, required=True, metavar="SCORES.csv")
    score.add_argument("--no-collateral", action="store_true", help="use the responses alone")
    score.add_argument("--encoding", default="utf-8-sig", help="that of DATA, if it is text")
    score.set_defaults(run=_score)

    report = commands.add_parser("report", help="write the HTML report of a saved fit")
    report.add_argument("fit", type=Path, metavar="FIT.nc")
    report.add_argument("-o", "--output", type=Path, required=True, metavar="REPORT.html")
    report.add_argument("--persons", action="store_true", help="list individual persons")
    report.set_defaults(run=_report)
    for command in (fit, score, report):
        command.add_argument("--ci-prob", type=float, metavar="P", help="the width of intervals (default: ArviZ's)")
    return parser


def _protect(inputs: list[Path | None], outputs: list[Path]) -> None:
    for output in outputs:
        if any(own and own.exists() and output.exists() and own.samefile(output) for own in inputs):
            raise irt.DataError(f"Writing {output} would overwrite an input. Choose another place with -o.")


def _fit(arguments: argparse.Namespace) -> "irt.Fit":
    from bayesirt.api.specfile import SpecFile
    from bayesirt.posterior.draws import level
    from bayesirt.storage.spreadsheet import write_csv
    from bayesirt.summary import as_text, percent

    spec, folder, width = SpecFile.read(arguments.spec), arguments.output, level(arguments.ci_prob)
    model = spec.model(spec.responses(arguments.data))
    names = ["coefficients", "variances", "items", "persons", "diagnostics"]
    names += ["classes", "class_shares", "class_differences"] * (model.design.classes > 1)
    _protect([arguments.spec, arguments.data, *spec.files], [folder / f"{name}.csv" for name in names])
    folder.mkdir(parents=True, exist_ok=True)

    options: dict[str, Any] = (
        {"progressbar": sys.stderr.isatty()} | spec.fit | ({} if arguments.seed is None else {"seed": arguments.seed})
    )
    fit = model.fit(**options)
    tables: dict[str, pd.DataFrame] = {"diagnostics": fit.diagnose().table, "classes": fit.classes()}
    tables |= {name: getattr(fit, name)(ci_prob=width) for name in names if name not in tables}
    print(
        fit._summary(width).text(),
        f"Items ({percent(width)} intervals)\n{as_text(tables['items'])}",
        sep="\n\n",
        flush=True,
    )
    for name in names:
        write_csv(tables[name], folder / f"{name}.csv")
    fit.save(folder / "fit.nc")
    print(f"\n{fit.diagnose().verdict}\nTables and the saved fit are in {folder}", flush=True)
    print(f"Report: {fit.report(folder / 'report.html', ci_prob=width)}")
    return fit


def _score(arguments: argparse.Namespace) -> "irt.Fit":
    from bayesirt.data.recode import read_file_like
    from bayesirt.storage.spreadsheet import write_csv

    _protect([arguments.fit, arguments.data], [arguments.output])
    fit = irt.load(arguments.fit)
    table = read_file_like(fit.data, arguments.data, arguments.encoding)
    scores = fit.score(table, collateral=not arguments.no_collateral, ci_prob=arguments.ci_prob)
    write_csv(scores, arguments.output)
    print(f"Scores of {len(scores):,} persons: {arguments.output}")
    return fit


def _report(arguments: argparse.Namespace) -> "irt.Fit":
    _protect([arguments.fit], [arguments.output])
    fit = irt.load(arguments.fit)
    print(f"Report: {fit.report(arguments.output, persons=arguments.persons, ci_prob=arguments.ci_prob)}")
    return fit


def _show_warning(message: Any, *_: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(action="ignore", category=irt.ConvergenceWarning):
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            diagnosis = arguments.run(arguments).diagnose()
    except (irt.DataError, irt.ModelError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    if not diagnosis.ok:
        print(f"The fit failed its diagnostics. {' '.join(diagnosis.problems)}", file=sys.stderr)
    return OK if diagnosis.ok else FAILED_DIAGNOSTICS
