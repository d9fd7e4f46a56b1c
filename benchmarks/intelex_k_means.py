"""Fit scikit-learn-intelex's K-means once for each line of input, and print the iteration count.

Usage: python intelex_k_means.py POINTS.npy N_CLUSTERS N_ITER THREAD_COUNT

It runs in its own environment, because version 2026.2 has no build for Python 3.15.
"""

import sys

import numpy as np
from sklearnex.cluster import KMeans

points = np.load(sys.argv[1])
n_clusters, n_iter, thread_count = map(int, sys.argv[2:])
options = {"n_init": 1, "max_iter": n_iter, "tol": 0, "n_jobs": thread_count}
for _ in sys.stdin:
    model = KMeans(n_clusters, init=points[:n_clusters].copy(), **options).fit(points)
    print(model.n_iter_, flush=True)
