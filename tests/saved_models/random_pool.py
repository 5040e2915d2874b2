"""The fixtures' LIME values come from one random pool, which every version of torch draws alike.

On a long tail, another draw would differ by more than any useful tolerance.
"""

from unittest import mock

from sklearn_pear.explainers import _lime


def one_random_pool():
    def by_quartiles(function, X, cells, n_samples, generator):
        return _lime._on_one_pool(function, X, cells, cells.draw, n_samples, generator)

    return mock.patch.object(_lime, "_by_quartiles", by_quartiles)
