"""`repg prototypes build | list | show`."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import repg
from repg import RepgError
from repg.banks.header import read_header, shipped_banks
from repg.labels.classes import read_class_names
from repg.settings.guidance import BankOptions
from repg.settings.run import Settings
from repg.system import processes
from repg.system.files import sole_writer

from .options import Json, examples, given, with_options
from .terminal import progress_bars, say, say_json, say_table

if TYPE_CHECKING:
    from repg import Bank

app = typer.Typer(
    help="Build and inspect banks of prototypes.",
    no_args_is_help=True,
    epilog=examples("repg prototypes build photos/ -o mine.safetensors", "repg prototypes show cifar10"),
)

Sheet = Annotated[
    Path | None, typer.Option("--sheet", metavar="PNG", help="Draw a contact sheet of the chosen images.")
]


@app.command(
    epilog=examples(
        "repg prototypes build photos/ -o mine.safetensors --sheet mine.png",
        "repg prototypes build train.npz --class-names cifar10 -k 5 --select closest -o paper.safetensors",
        'repg prototypes build --text "a red fox" --text "a wolf" --encoder clip -o words.safetensors',
    )
)
@with_options(Settings, only=(*BankOptions().values(), "precision", "device"))
def build(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="BANK", help="The .safetensors file to write.")],
    source: Annotated[
        Path | None, typer.Argument(help="Class folders, a folder, or a .zip, .tar, .parquet, .npz, .h5 or .csv.")
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="Build a class from words, not images. Repeatable.")] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="H5", help="The feature cache. Default: in ~/.cache/repg.")
    ] = None,
    thumbnails: Annotated[bool, typer.Option(help="Keep small copies of the chosen images in the bank.")] = False,
    sheet: Sheet = None,
    **options: Any,
) -> None:
    """Embed images, and keep a few prototypes for each class."""
    settings = Settings(**given(Settings, options))
    if (source and text) or not (source or text or settings.class_names):
        raise RepgError("A bank is built from images or from words. Give a SOURCE, or else --text or --class-names.")
    if sheet and not source:
        raise RepgError("A contact sheet shows images, and words have none. Leave --sheet out.")
    from repg.banks.bank import check_destination

    check_destination(output)
    hardware = repg.Hardware.choose(settings.device, settings.precision)
    with sole_writer(output) if processes.is_main() else nullcontext(), progress_bars() as progress:
        if source:
            choices = settings.values(BankOptions)
            bank = repg.build_bank(
                source, cache=cache, thumbnails=thumbnails, hardware=hardware, progress=progress, **choices
            )
        else:
            texts = [*(text or []), *(read_class_names(settings.class_names) if settings.class_names else [])]
            bank = repg.bank_from_text(
                texts, repg.load_encoder(settings.encoder or "clip", settings.size, settings.encoder_weights, hardware)
            )
    if processes.is_main():
        bank.save(output)
        _show(bank, sheet)
        say(f"Wrote {output}")


@app.command("list", epilog=examples("repg prototypes list"))
def list_banks(as_json: Json = False) -> None:
    """List the banks that come with repg."""
    headers = {name: read_header(path) for name, path in shipped_banks().items()}
    rows = [
        {"name": name, "encoder": h["encoder"]["name"], "classes": len(h["classes"]), "prototypes": h["prototypes"]}
        for name, h in headers.items()
    ]
    if as_json:
        say_json(rows)
    else:
        say_table(
            [["name", "encoder", "classes", "prototypes"], *([str(value) for value in row.values()] for row in rows)]
        )


@app.command(
    epilog=examples("repg prototypes show cifar10 --json", "repg prototypes show mine.safetensors --sheet mine.png")
)
def show(
    bank: Annotated[str, typer.Argument(help="A bank's file, or the name of a shipped one.")],
    as_json: Json = False,
    sheet: Sheet = None,
) -> None:
    """Describe a bank, and how well it separates its classes."""
    _show(repg.load_bank(bank), sheet, as_json)


def _show(bank: "Bank", sheet: Path | None, as_json: bool = False) -> None:
    from repg.banks.inspection import describe_bank
    from repg.imaging.pictures import save_png

    if sheet:
        save_png(repg.contact_sheet(bank), sheet)
    if as_json:
        say_json(repg.summarise(bank))
    else:
        say_table(describe_bank(bank))
