"""The `repg` command, and how its failures end."""

import logging
import os
import sys
import warnings
from typing import Annotated

import typer

import repg
from repg import RepgError
from repg.system.errors import first_line, is_disk_full, is_out_of_memory
from repg.system.files import cache_problem

from . import prototypes, sampling, scoring
from .options import examples
from .terminal import Messages, say

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,  # plain help, which needs no slow import
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=examples(
        "repg sample --class horse",
        "repg prototypes build photos/ -o mine.safetensors",
        "repg compare --class all --reference test.npz -o report",
    ),
)
app.add_typer(prototypes.app, name="prototypes")
app.add_typer(sampling.app)
app.add_typer(scoring.app)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"repg {repg.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Representative Guidance: better diffusion images, with no training."""


def main() -> None:
    log = logging.getLogger("repg")
    log.addHandler(Messages())
    log.setLevel(logging.INFO)
    log.propagate = False
    if not (debugging := os.environ.get("REPG_DEBUG")):
        _quieten_libraries()
    try:
        code = app(prog_name="repg", standalone_mode=False)
        problem = "Interrupted. What was finished is kept: run the same command to go on." if code == 130 else None
    except Exception as error:
        code, problem = getattr(error, "exit_code", 1), _explain(error)
        if debugging or problem is None:
            raise
    if problem:
        say(problem, error=True)
    sys.exit(code)


def _explain(error: Exception) -> str | None:
    """One line for anything that the user can fix. None for a fault in repg, which deserves its traceback."""
    if hasattr(error, "format_message"):  # a mistake in the command line, or a request for help
        message = str(error.format_message())
        return message if "Usage:" in message else f"Error: {message.rstrip('.')}. See --help."
    if isinstance(error, RepgError):
        return "Error: " + " ".join(str(error).splitlines())
    if is_disk_full(error):
        return "Error: The disk is full. Free some space and run the same command: what was finished is kept."
    if is_out_of_memory(error):
        return "Error: Out of memory. Close other programs, or use a smaller encoder or --device cpu."
    if isinstance(error, OSError) and (problem := cache_problem(error)):
        return f"Error: {problem}"
    if isinstance(error, OSError):
        return f"Error: {first_line(error)}. Check the path and its permissions."
    return None


def _quieten_libraries() -> None:
    """Their deprecation notices and retry logs are nothing that a user of repg can act on."""
    warnings.simplefilter("ignore")
    for library in ("DIFFUSERS", "TRANSFORMERS", "HF_HUB"):
        os.environ.setdefault(f"{library}_VERBOSITY", "critical")
    logging.getLogger().addHandler(logging.NullHandler())
