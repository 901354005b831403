"""Command-line options, derived from the core's settings types."""

import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from repg import RepgError
from repg.settings.options import flag_named
from repg.settings.presets import PRESETS, preset
from repg.settings.run import Settings

Command = TypeVar("Command", bound=Callable[..., None])

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
From = Annotated[
    Path | None,
    typer.Option("--from", metavar="PNG|RUN|FILE.toml", help="Those settings again; other options win."),
]
Preset = Annotated[
    str | None,
    typer.Option(
        "--preset",
        metavar="NAME",
        help="A row of the paper's Table 1; other options win. See `repg presets`.",
        autocompletion=lambda: list(PRESETS),
    ),
]


def with_options(*types: Any, only: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command that takes **options one option for each field of these types."""

    def decorate(command: Command) -> Command:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        derived = [_parameter(field) for kind in types for field in fields(kind) if not only or field.name in only]
        command.__signature__ = inspect.Signature([*own, *derived])  # type: ignore[attr-defined]
        return command

    return decorate


def examples(*commands: str) -> str:
    """The end of a help page. The \\b keeps Click from rewrapping it."""
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def given(kind: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The fields of `kind` that the user typed."""
    return {field.name: options[field.name] for field in fields(kind) if options.get(field.name) not in (None, [])}


def settings_from(preset_name: str | None, source: Path | None, options: dict[str, Any]) -> Settings:
    typed = given(Settings, options)
    if source and preset_name:
        raise RepgError("A run starts from a preset or from stored settings. Give --preset or --from, not both.")
    if source:
        return Settings.load(source, **typed)
    return preset(preset_name, **typed) if preset_name else Settings(**typed)


def _parameter(field: Field[Any]) -> inspect.Parameter:
    """Values pass through as text: the settings check them, with the same messages as in Python."""
    details, flag = field.metadata, flag_named(field.name)
    choices = list(details.get("choices", ()))
    if details["kind"] is bool:
        kind, option = (
            bool | None,
            typer.Option(f"{flag}/--no-{flag[2:]}" if field.default is None else flag, help=details["help"]),
        )
    else:
        kind = list[str] | None if details.get("many") else str | None  # type: ignore[assignment]
        option = typer.Option(
            *([flag, "-k"] if field.name == "k" else [flag]),
            help=details["help"],
            metavar="|".join(choices) or {int: "N", float: "X", str: "TEXT"}[details["kind"]],
            autocompletion=(lambda: choices) if choices else None,
        )
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )
