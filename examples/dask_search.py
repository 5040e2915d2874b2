"""
A search on a Dask cluster
==========================

joblib's Dask backend sends each fold to a worker, and the scores are those of a serial search.
It needs the ``dask`` extra. For a real cluster, give ``Client`` its scheduler's address.
"""

import joblib
import matplotlib.pyplot as plt
from distributed import Client, LocalCluster
from sklearn.datasets import load_wine

from sklearn_pear import PearClassifier
from sklearn_pear.model_selection import ConsensusSearchCV, TradeoffDisplay

X, y = load_wine(return_X_y=True, as_frame=True)
search = ConsensusSearchCV(PearClassifier(), lambdas=[0, 0.25, 0.75], n_jobs=-1)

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

TradeoffDisplay.from_search(search)
plt.show()
