"""The README's launcher, with pip replaced by a record of what it would install."""

import importlib.util
import runpy
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def launch(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("launch", EXAMPLES / "launch.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.VENV, module.PYTHON = tmp_path, tmp_path / module.PYTHON.relative_to(module.VENV)
    module.installed = []
    module.install = lambda *arguments: module.installed.append(arguments)
    module.COMMANDS["tests"] = ("[test]", ["-c", "import torch; print(torch.__file__)"])
    monkeypatch.setattr(sys, "argv", ["launch.py", "tests"])
    return module


def test_a_half_made_venv_is_replaced_and_the_users_torch_is_used(launch, tmp_path, capfd):
    (tmp_path / "pyvenv.cfg").write_text("half")
    assert launch.main() == launch.main() == 0
    assert launch.installed == [("--editable", ".[test]")]
    assert torch.__file__ in capfd.readouterr().out


def test_a_large_download_is_announced(launch, monkeypatch, capsys):
    monkeypatch.setattr(launch.venv, "create", lambda *args, **kwargs: None)
    monkeypatch.setattr(sys, "platform", "linux")
    launch.output_of = lambda *arguments: None
    launch.make_environment()
    assert "several GB" in capsys.readouterr().out


def test_an_intel_mac_is_named(launch, monkeypatch):
    monkeypatch.setattr(launch.venv, "create", lambda *args, **kwargs: None)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(launch.platform, "machine", lambda: "x86_64")
    launch.output_of = lambda *arguments: None
    with pytest.raises(SystemExit, match="Intel Macs"):
        launch.make_environment()


def test_an_old_python_is_named(launch):
    launch.OLDEST_PYTHON = (4, 0)
    with pytest.raises(SystemExit, match="too old"):
        launch.main()


def test_the_quickstart_takes_text_columns_and_a_numeric_target(
    mixed, tmp_path, monkeypatch, capsys
):
    X = mixed[0][["age", "city", "member"]][:80]
    X.assign(price=X.age * 1.5).to_csv(tmp_path / "table.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["quickstart.py", str(tmp_path / "table.csv")])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with warnings.catch_warnings():
        warnings.simplefilter("default")  # as a user runs it
        runpy.run_path(str(EXAMPLES / "quickstart.py"))
    printed = capsys.readouterr()
    assert "R2" in printed.out and "chosen lambda" in printed.out and "100%" in printed.err

    lines = printed.out.splitlines()
    first_reason = lines[lines.index("These columns move that prediction most:") + 2]
    assert first_reason.startswith("age")
    plot, report = (Path(line.split(maxsplit=1)[1]) for line in lines[-2:])
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "city" in report.read_text(encoding="utf-8")
