"""
A search on a Dask cluster
==========================

joblib's Dask backend sends each fit to a worker, and the scores are those of a serial search.
It needs the ``dask`` extra. For a real cluster, give ``Client`` its scheduler's address.
"""

import joblib
import matplotlib.pyplot as plt
from distributed import Client, LocalCluster
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV

from sklearn_pear import PearClassifier, make_agreement_scorer
from sklearn_pear.model_selection import TradeoffDisplay

X, y = load_wine(return_X_y=True, as_frame=True)
agreement = make_agreement_scorer(explainers=("grad", "intgrad"), output="log_odds")
search = GridSearchCV(
    PearClassifier(random_state=0),
    {"consensus_lambda": [0, 0.25, 0.75]},
    scoring={"accuracy": "accuracy", "agreement": agreement},
    refit=False,
    cv=3,
    n_jobs=-1,
)

# One worker with two threads, in this process; processes=True starts separate ones.
cluster = LocalCluster(
    n_workers=1,
    threads_per_worker=2,
    processes=False,
    protocol="tcp",
    host="127.0.0.1",
    dashboard_address="127.0.0.1:0",
)
with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
    search.fit(X, y)

TradeoffDisplay.from_search(search, task="accuracy", agreement="agreement")
plt.show()
