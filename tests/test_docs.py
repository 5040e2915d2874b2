import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [page.name for page in ROOT.glob("docs/*.md") if b"```python" in page.read_bytes()]

# On the pages' small tables, a search may rightly say that its choice is in doubt.
pytestmark = pytest.mark.filterwarnings("ignore:No lambda gains|The search chose|The choice of")


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
        namespace = {"__name__": "page"}
        exec("\n".join(blocks), namespace)
        return namespace

    return run


@pytest.mark.parametrize("page", sorted(set(PAGES) - {"guide.md", "tables.md"}))
def test_the_code_on_a_page_runs(page, run_page):
    assert run_page(f"docs/{page}")["model"].n_iter_ > 0


def test_the_readme_runs(run_page):
    names = run_page("README.md")
    assert names["reasons"].to_frame().shape == names["X"][:3].shape


def test_the_guide_runs_and_centres_the_lime_package_as_the_library_does(run_page):
    names = run_page("docs/guide.md")
    without_gaps = ["income", "debt", "home"]
    from_the_package = pd.Series(names["centred"])[without_gaps]
    own = names["own"][without_gaps]
    np.testing.assert_allclose(from_the_package, own, atol=0.035)
    # Without the centring, the same bound would not hold.
    weights = pd.Series(dict(names["found"].as_map()[1]))[[0, 1, 3]]
    assert np.abs(weights.to_numpy() - own.to_numpy()).max() > 0.1


def test_the_calendar_recipe_explains_the_weekend_in_the_one_date_column(run_page):
    names = run_page("docs/tables.md")
    reasons = names["reasons"]
    assert list(reasons) == ["when", "temperature"]
    is_weekend = names["X"].when.dt.day_of_week >= 5
    expected = 20 * (is_weekend - is_weekend.mean())
    np.testing.assert_allclose(reasons["when"], expected[15:25], atol=3)


def test_heavy_packages_are_imported_on_first_use():
    code = (
        "import sys, numpy, sklearn_pear.paper;"
        "X = numpy.random.default_rng(0).normal(size=(30, 3));"
        "sklearn_pear.PearRegressor(max_epochs=1).fit(X, X[:, 0]);"
        "print(*{'shap', 'lime', 'matplotlib', 'torch._dynamo'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
