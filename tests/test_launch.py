"""The README's launcher, with pip replaced by a record of what it would install."""

import importlib.util
import subprocess
import sys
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


def test_an_old_python_is_named(launch):
    launch.OLDEST_PYTHON = (4, 0)
    with pytest.raises(SystemExit, match="too old"):
        launch.main()


def test_the_quickstart_takes_text_columns_and_a_numeric_target(mixed, tmp_path):
    X = mixed[0][["age", "city", "member"]][:60]
    X.assign(price=X.age * 1.5).to_csv(tmp_path / "table.csv", index=False)
    command = [sys.executable, EXAMPLES / "quickstart.py", tmp_path / "table.csv"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "R2" in printed.stdout and "chosen lambda" in printed.stdout and "100%" in printed.stderr
