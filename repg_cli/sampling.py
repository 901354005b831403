"""`repg sample` and `repg presets`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import repg
from repg.settings.presets import PRESETS
from repg.settings.run import Settings

from .options import From, Preset, examples, settings_from, with_options
from .terminal import progress_bars, say, say_table

app = typer.Typer()


@app.command(
    epilog=examples(
        "repg sample --class horse",
        "repg sample --prototypes my-photos/ --beside-unguided",
        "repg sample --from runs/steered/images/000007.png --strength 0.3",
        "repg sample --class all --seeds 0-999 --npz -o runs/steered",
        'repg sample --latent dit --class "golden retriever"',
        'repg sample --latent stabilityai/stable-diffusion-xl-base-1.0 --prompt "a dog" --prototypes my-dog/',
        "repg sample --latent model.safetensors --lora ink.safetensors:0.8 --prompts prompts.txt --prototypes my-dog/",
    )
)
@with_options(Settings)
def sample(
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="RUN", help="Default: under runs/.")] = None,
    preset: Preset = None,
    source: From = None,
    **options: Any,
) -> None:
    """Sample images with guidance. Running a command again resumes it."""
    settings = settings_from(preset, source, options)
    with progress_bars() as progress:
        run = repg.sample(settings, output, progress)
    if preset:
        say(PRESETS[preset].describe(), error=True)
    if run.outcome:
        say(run.outcome)
    say(f"{len(run):,} images in {run.folder / 'images'}\n{run.grid}")


@app.command(
    epilog=examples("repg presets", "repg sample --preset adm-64 --prototypes imagenet/train --seeds 0-49999 --npz")
)
def presets() -> None:
    """List the rows of the paper's Table 1, with their published scores."""
    say_table([[name, preset.describe()] for name, preset in PRESETS.items()])
