"""`repg eval` and `repg compare`."""

import shutil
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

import repg
from repg import RepgError
from repg.settings.evaluation import Evaluation
from repg.settings.run import Settings

from .options import From, Json, Preset, examples, given, settings_from, with_options
from .terminal import progress_bars, say, say_json, say_table

_REFERENCE = typer.Option(
    "--reference", metavar="REF", help="Real images, one of ADM's batches, or a file of mu and sigma."
)


app = typer.Typer()


@app.command(
    "eval",
    epilog=examples(
        "repg eval runs/steered --reference cifar10-test.npz",
        "repg eval samples.npz --reference VIRTUAL_imagenet64_labeled.npz --json",
        "repg eval runs/steered --reference real/ --resize-reference --network inception --network dinov2-large",
    ),
)
@with_options(Evaluation, Settings, only=(*(field.name for field in fields(Evaluation)), "device"))
def evaluate(
    samples: Annotated[Path, typer.Argument(help="A run, or any source of images.")],
    reference: Annotated[Path, _REFERENCE],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score images against a reference: FID, sFID, IS, KID, precision, recall, density, coverage and more."""
    with progress_bars() as progress:
        scores = repg.evaluate(
            samples, reference, Evaluation(**given(Evaluation, options)), options["device"], progress
        )
    if as_json:
        return say_json(scores.to_dict())
    from repg.reports.table import score_rows

    say_table(score_rows(scores))
    judge = f", judged by {scores.judge}" if scores.judge else ""
    real = "stored statistics" if scores.reference is None else f"{scores.reference:,}"
    networks = " and ".join(scores.networks)
    summary = f"{scores.samples:,} samples against {real}, on {networks}{judge}; ± is one standard error."
    return say("\n".join(["", summary, *scores.notes]))


@app.command(
    epilog=examples(
        "repg compare --class all --seeds 0-199 --reference cifar10-test.npz -o steering",
        "repg compare --vary strength=0.1,0.2,0.4 --control --reference cifar10-test.npz -o strengths",
        "repg compare runs/plain runs/guided --reference cifar10-test.npz -o pair",
        "repg compare runs/guided their-samples.npz --reference cifar10-test.npz -o tools",
        "repg compare --rows rows.toml --class all --seeds 0-199 --reference cifar10-test.npz -o table",
    )
)
@with_options(Settings, Evaluation)
def compare(
    sources: Annotated[
        list[Path] | None, typer.Argument(help="Finished runs, or any tool's images; the first is the baseline.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="For the report and its runs.")] = Path(
        "comparison"
    ),
    vary: Annotated[list[str] | None, typer.Option(metavar="OPTION=A,B", help="Any option below. Repeatable.")] = None,
    rows: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Named rows: each has its options, or a source of images.")
    ] = None,
    reference: Annotated[Path | None, _REFERENCE] = None,
    preset: Preset = None,
    stored: From = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compare variants on the same seeds, against unguided sampling, and write a report.

    Here --control adds a random-direction twin of each guided variant.
    """
    evaluation = Evaluation(**given(Evaluation, options))
    if sources and (vary or rows or preset or stored or set(given(Settings, options)) - {"device"}):
        raise RepgError("Finished runs cannot be sampled differently. Give either runs or sampling options.")
    if vary and rows:
        raise RepgError("--rows lists every row, so nothing is left to vary. Give --rows or --vary, not both.")
    from repg.reports.rows_file import read_rows

    with progress_bars() as progress:
        if sources:
            comparison = repg.compare_runs(sources, output, reference, evaluation, options["device"], progress)
        else:
            variants = read_rows(rows) if rows else vary or []
            comparison = repg.compare(
                settings_from(preset, stored, options), variants, output, reference, evaluation, progress
            )
    if as_json:
        return say_json(comparison.to_dict())
    from repg.reports.table import comparison_rows, split_to_fit

    for table in split_to_fit(comparison_rows(comparison), shutil.get_terminal_size((120, 0)).columns):
        say_table(table)
        say("")
    return say("\n".join([*comparison.notes, comparison.verdict, str(output / "report.html")]))
