"""The package as a stranger receives it."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import ROOT, run_repg

import repg


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_from_a_new_environment(tmp_path, source):
    """The heavy dependencies are borrowed from this environment; repg itself is not."""

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        result = subprocess.run(list(map(str, command)), cwd=tmp_path, capture_output=True, text=True, env=environment)
        assert result.returncode == 0, result.stderr
        return result.stdout

    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
        assert package.stat().st_size < 10e6
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    next(tmp_path.glob("env/lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(tmp_path) in run(python, "-c", "import repg; print(repg.__file__)")
    assert "imagenet" in run(tmp_path / "env/bin/repg", "prototypes", "list")
    run(tmp_path / "env/bin/repg", "sample", "--class", "horse", "--seeds", "0", "--steps", "4")
    assert len(list(tmp_path.glob("runs/*/grid.png"))) == 1


@pytest.mark.parametrize(
    "command",
    [
        "",
        "sample",
        "eval",
        "compare",
        "presets",
        "prototypes",
        "prototypes build",
        "prototypes list",
        "prototypes show",
    ],
)
def test_help_ends_in_examples(cli, command):
    assert re.search(r"Examples:(\n +repg .*)+\n?$", cli(*command.split(), "--help").out)


@pytest.mark.parametrize("arguments", [["--help"], ["sample", "--help"], ["prototypes", "list"]])
def test_quick_commands_import_nothing_slow(arguments):
    result = run_repg(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rsplit("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in imported and not imported & {"torch", "PIL", "h5py", "matplotlib"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("repg sa", "sample"), ("repg sample --str", "--strength"), ("repg sample --rule au", "authors")],
)
def test_shell_completion(typed, offered):
    shell = {"_REPG_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert run_repg(env=shell).stdout.split() == [offered]


def test_one_version():
    assert f'version = "{repg.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_the_nodes_ask_for_the_same_versions():
    listed = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
    assert listed and all(f'"{line}"' in (ROOT / "pyproject.toml").read_text() for line in listed)


def test_imports_flow_one_way():
    order = ["system", "imaging", "labels", "settings", "sources", "encoders", "banks", "models", "guidance"]
    order += ["sampling", "runs", "metrics", "reports", "__init__"]
    for path in (ROOT / "repg").rglob("*.py"):
        parts = path.relative_to(ROOT / "repg").with_suffix("").parts
        own = order.index(parts[0])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                assert all(order.index(name) <= own for name in names if name in order), path
            elif isinstance(node, ast.ImportFrom | ast.Import) and not getattr(node, "level", 0):
                assert not re.match(r"(from|import) (repg|typer|comfy)", ast.unparse(node)), path
