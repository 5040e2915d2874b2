"""Runs pear-xai 0.0.10 on request, for peers.py: one job a line in, its seconds a line out.

It needs a process of its own, because it brings a patched captum and needs `numpy.int`.
"""

import contextlib
import sys
import time
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

folder = Path(sys.argv[1])
sys.path.insert(0, str(folder))
setattr(np, "int", int)  # noqa: B010
torch.set_num_threads(1)
threadpool_limits(1)

import pear  # noqa: E402

train, test, n_classes = pear.get_data("californiahousing", 64, str(folder / "pear" / "datasets"))
rows = torch.tensor(train.dataset.data)
model = pear.get_model({"name": "mlp", "width": 100, "depth": 3}, rows.shape[1], n_classes)
pair = [pear.get_explainer(n, model, rows) for n in ("vanilla_gradients", "integrated_gradients")]
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4, weight_decay=2e-4)
losses = torch.nn.CrossEntropyLoss(), pear.DisagreementLoss(*pair, 0.5)
jobs = {
    "epoch": lambda: model.train_loop(train, 0.5, optimizer, *losses),
    "matrix": lambda: pear.disagreement_matrices(model, train, test, k=5, metric="pairwise_rank"),
}
for line in sys.stdin:
    with contextlib.redirect_stdout(sys.stderr):
        start = time.perf_counter()
        jobs[line.strip()]()
        seconds = time.perf_counter() - start
    print(seconds, flush=True)
