"""`repg eval` and `repg compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import repg
from repg import RepgError
from repg.settings.evaluation import Evaluation
from repg.settings.run import Settings

from .options import Json, Preset, examples, given, settings_from, with_options
from .terminal import progress_bars, say, say_json, say_table

_REFERENCE = typer.Option("--reference", metavar="REF", help="Real images, or one of ADM's reference batches.")


app = typer.Typer()


@app.command(
    "eval",
    epilog=examples(
        "repg eval runs/steered --reference cifar10-test.npz",
        "repg eval samples.npz --reference VIRTUAL_imagenet64_labeled.npz --json",
        "repg eval runs/steered --reference real/ --network dinov2-large",
    ),
)
@with_options(Evaluation, Settings, only=("network", "inception_weights", "judge", "device"))
def evaluate(
    samples: Annotated[Path, typer.Argument(help="A run, or any source of images.")],
    reference: Annotated[Path, _REFERENCE],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score images against a reference: FID, sFID, IS, KID, precision, recall and class scores."""
    with progress_bars() as progress:
        scores = repg.evaluate(
            samples, reference, Evaluation(**given(Evaluation, options)), options["device"], progress
        )
    if as_json:
        return say_json(scores.to_dict())
    from repg.reports.table import score_rows

    say_table(score_rows(scores))
    judge = f", judged by {scores.judge}" if scores.judge else ""
    summary = (
        f"{scores.samples:,} samples against {scores.reference:,}, on {scores.network}{judge}; ± is one standard error."
    )
    return say("\n".join(["", summary, *scores.notes]))


@app.command(
    epilog=examples(
        "repg compare --class all --seeds 0-199 --reference cifar10-test.npz -o steering",
        "repg compare --vary strength=0.1,0.2,0.4 --control --reference cifar10-test.npz -o strengths",
        "repg compare runs/plain runs/guided --reference cifar10-test.npz -o pair",
    )
)
@with_options(Settings, Evaluation)
def compare(
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Finished runs to compare; the first is the baseline.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="For the report and its runs.")] = Path(
        "comparison"
    ),
    vary: Annotated[list[str] | None, typer.Option(metavar="OPTION=A,B", help="Any option below. Repeatable.")] = None,
    reference: Annotated[Path | None, _REFERENCE] = None,
    preset: Preset = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compare variants on the same seeds, against unguided sampling, and write a report.

    Here --control adds a random-direction twin of each guided variant.
    """
    evaluation = Evaluation(**given(Evaluation, options))
    if runs and (vary or preset or set(given(Settings, options)) - {"device"}):
        raise RepgError("Finished runs cannot be sampled differently. Give either runs or sampling options.")
    with progress_bars() as progress:
        if runs:
            comparison = repg.compare_runs(runs, output, reference, evaluation, options["device"], progress)
        else:
            comparison = repg.compare(
                settings_from(preset, options), vary or [], output, reference, evaluation, progress
            )
    if as_json:
        return say_json(comparison.to_dict())
    from repg.reports.table import comparison_rows

    say_table(comparison_rows(comparison))
    return say("\n".join(["", *comparison.notes, comparison.verdict, str(output / "report.html")]))
