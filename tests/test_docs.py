import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ("guide", "review", "serving", "extending")


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    namespace = {"__name__": "page"}
    exec("\n".join(blocks), namespace)
    assert namespace["model"].n_iter_ > 0


def test_heavy_packages_are_imported_on_first_use():
    code = (
        "import sys, sklearn_pear.paper; print(*{'shap', 'lime', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
