"""Deep clustering at the paper's size, excluding the forward pass that all implementations run.

Precomputed embeddings replace the network. They form three well-separated clusters, so that
scikit-learn's K-means converges in a few iterations.
"""

from functools import partial

import pytest
import torch
from sklearn.cluster import KMeans

import uwsep
from uwsep.models.embedding import EmbeddingNetwork, EmbeddingSettings

SETTINGS = EmbeddingSettings()
BIN_COUNT = SETTINGS.n_fft // 2 + 1
N_SOURCES = 3


class PrecomputedEmbeddingNetwork(EmbeddingNetwork):
    def __init__(self, embeddings):
        super().__init__(SETTINGS.model_copy(update={"hidden": 1}))
        self.embeddings = embeddings

    def embed(self, power, frame_indices):
        return self.embeddings[None, : len(frame_indices)]


def run_baseline(audio, embeddings, fitted_bin_count=None):
    window = torch.hann_window(SETTINGS.n_fft).sqrt()
    spectrum = torch.stft(audio, SETTINGS.n_fft, SETTINGS.hop, window=window, return_complex=True)
    spectrum.abs().square_()  # Include the cost of computing the network's input.
    points = embeddings[: spectrum.shape[1]].flatten(0, 1).numpy()
    k_means = KMeans(N_SOURCES, n_init=1, random_state=0, copy_x=False)
    if fitted_bin_count:
        labels = k_means.fit(points[:: len(points) // fitted_bin_count].copy()).predict(points)
    else:
        labels = k_means.fit_predict(points)
    masks = torch.arange(N_SOURCES)[:, None, None] == torch.from_numpy(labels).view(-1, BIN_COUNT).T
    return torch.istft(
        spectrum * masks, SETTINGS.n_fft, SETTINGS.hop, window=window, length=len(audio)
    )


@pytest.fixture(scope="module", params=[1, 12])
def clustering_case(request):
    torch.manual_seed(0)
    audio = torch.randn(round(request.param * SETTINGS.sample_rate))
    frame_count = len(audio) // SETTINGS.hop + 2
    centres = torch.eye(SETTINGS.dimensions)[torch.arange(BIN_COUNT) * N_SOURCES // BIN_COUNT]
    embeddings = torch.rand(frame_count, BIN_COUNT, SETTINGS.dimensions).mul_(0.03).add_(centres)
    return f"deep clustering without the forward pass, {request.param} s", audio, embeddings


def test_deep_clustering_uwsep(run_benchmark, clustering_case):
    workload, audio, embeddings = clustering_case
    model = PrecomputedEmbeddingNetwork(embeddings)
    options = {"model": model, "n_sources": N_SOURCES, "device": "cpu"}
    function = partial(uwsep.separate, audio.numpy(), SETTINGS.sample_rate, **options)
    run_benchmark(workload, "uwsep", function, rounds=7)


def test_deep_clustering_baseline(run_benchmark, clustering_case):
    workload, audio, embeddings = clustering_case
    function = partial(run_baseline, audio, embeddings)
    run_benchmark(workload, "torch.stft + scikit-learn", function, rounds=3)


def test_deep_clustering_subsampled_baseline(run_benchmark, clustering_case):
    workload, audio, embeddings = clustering_case
    function = partial(run_baseline, audio, embeddings, 8192)
    run_benchmark(workload, "torch.stft + scikit-learn, fitted to 8,192 bins", function, rounds=7)
