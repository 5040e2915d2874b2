"""Installs sklearn_pear into .venv, then runs the quickstart or the tests there."""

from __future__ import annotations

import argparse
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# By command: the extras that it needs, and Python's arguments.
COMMANDS = {
    "quickstart": ("", [str(ROOT / "examples" / "quickstart.py")]),
    "tests": (
        "[test]",
        ["-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal"],
    ),
}
OLDEST_PYTHON = (3, 11)
CPU_TORCH = "torch==2.13.0+cpu"
FIND_TORCH = (
    f"import sys, torch; assert sys.version_info >= {OLDEST_PYTHON};"
    "assert torch.__version__ >= (2, 6); print(torch.__path__[0])"
)
LARGE_DOWNLOAD = """\
There is no torch here, and its usual build for Linux is a download of several GB, for GPUs.
For a small one, stop now and install the CPU build as pytorch.org describes. This command then
uses it."""
INTEL_MAC = "pip has no torch for Intel Macs after 2.2.2, and this library needs 2.6 or later."
# Twice quiet leaves only pip's errors.
PIP_INSTALL = ["-m", "pip", "install", "--quiet", "--quiet", "--disable-pip-version-check"]


def output_of(python: Path | str, *arguments: str) -> str | None:
    """None if the command fails."""
    try:
        done = subprocess.run([python, *arguments], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.strip()


def install(*arguments: str) -> None:
    print("Installing the library and what it needs. This takes a few minutes, once.", flush=True)
    if subprocess.run([PYTHON, *PIP_INSTALL, *arguments], cwd=ROOT).returncode:
        raise SystemExit("The installation failed. Run the same command again to go on from here.")


def make_environment() -> None:
    """A new .venv with a torch in it, in place of any half-made one."""
    print(f"Making {VENV} ...", flush=True)
    venv.create(VENV, clear=True, with_pip=True, symlinks=os.name != "nt")
    if found := output_of(sys.executable, "-c", FIND_TORCH):
        print(f"Using your torch, {found}", flush=True)
        packages = output_of(PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
        Path(str(packages), "your-torch.pth").write_text(f"{Path(found).parent}\n")
    elif sys.platform == "darwin" and platform.machine() == "x86_64":
        raise SystemExit(INTEL_MAC)
    elif sys.platform == "linux" and output_of(PYTHON, *PIP_INSTALL, CPU_TORCH) is None:
        print(LARGE_DOWNLOAD, flush=True)
        if sys.stdin.isatty() and input("Download the large build? [y/N] ").lower() != "y":
            raise SystemExit(1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="a CSV file, or for pytest")
    args = parser.parse_args()
    if sys.version_info < OLDEST_PYTHON:
        raise SystemExit(f"Python {sys.version.split()[0]} is too old: use 3.11 or later.")
    extras, command = COMMANDS[args.command]
    stamp = VENV / f"ready-for-{args.command}"
    project = (ROOT / "pyproject.toml").read_text()
    is_installed = stamp.exists() and stamp.read_text() == project
    if not is_installed or output_of(PYTHON, "-c", "") is None:
        if output_of(PYTHON, "-c", f"import pip; {FIND_TORCH}") is None:
            make_environment()
        install("--editable", f".{extras}")
        stamp.write_text(project)
    folder = None
    environment = None
    if args.command == "tests":  # they run in several processes, so one thread each
        folder = ROOT
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    line = [str(PYTHON), *command, *args.arguments]
    return subprocess.run(line, cwd=folder, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
