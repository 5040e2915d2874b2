import os
import subprocess
import sys

# In a new process, and from before the import. The dependencies' own imports come first.
SCRIPT = """
import inspect, os, pickle, random, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np, pandas, skorch, sklearn.ensemble, threadpoolctl, torch, tqdm

def snapshot():
    return {
        "streams": (torch.get_rng_state().tolist(), random.getstate()),
        "numpy": pickle.dumps(np.random.get_state()),
        "threads": (torch.get_num_threads(), threadpoolctl.threadpool_info()),
        "filters": list(warnings.filters),
        "environment": dict(os.environ),
    }

def report(stage):
    print(stage, *(name for name, value in snapshot().items() if value != before[name]))

before = snapshot()
import sklearn_pear.paper
from sklearn_pear import PearClassifier, make_agreement_scorer
report("import")
assert "def fit" in inspect.getsource(PearClassifier.fit)
assert "class PearClassifier" in inspect.getsource(PearClassifier)

def with_dropout(n_inputs, n_outputs):
    return torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(n_inputs, n_outputs))

X = np.random.default_rng(0).normal(size=(100, 4))
for module in (None, with_dropout):
    model = PearClassifier(module=module, max_epochs=2).fit(X, X[:, 0] > 0)
    pickle.loads(pickle.dumps(model)).predict(X)
    make_agreement_scorer(explainers=("smoothgrad", "lime", "shap"), max_samples=3)(model, X)
report("use")

with ThreadPoolExecutor(3) as pool:
    list(pool.map(lambda _: PearClassifier(max_epochs=2).fit(X, X[:, 0] > 0), range(3)))
before["filters"] = list(warnings.filters)  # scikit-learn's catch_warnings is not thread-safe
report("threads")
"""


def test_neither_import_nor_use_changes_anything():
    # Without thread settings, or there would be no limit to lower and restore.
    environment = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key}
    found = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert found.splitlines() == ["import", "use", "threads"]
