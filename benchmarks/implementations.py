"""For each workload, a function that runs it in uwsep and one for each baseline library.

A baseline that accepts only floats converts integer samples inside the timed call, as uwsep does.
"""

from concurrent.futures import ThreadPoolExecutor

import ducc0
import faiss
import librosa
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from pyroomacoustics import bss
from scipy import signal
from sklearn import cluster
from sklearn.decomposition import FastICA

import uwsep
from uwsep.dsp.windows import get_window_samples
from uwsep.reference import clustering, demixing, features, transform
from uwsep.separation.methods.spatial import bin_sampling, fit, noise_floor
from uwsep.separation.methods.spatial import method as spatial_method
from uwsep.support.checks import validate_samples


def convert_to_float(audio):
    return validate_samples(audio, "audio")


def compute_ducc0_stft(audio, window, hop):
    """Transform tiles of 64 frames, which stay in the cache, with one channel on each thread."""
    n_fft = len(window)
    frame_count = 1 + (audio.shape[1] - n_fft % 2) // hop
    spectrum = np.empty((len(audio), frame_count, n_fft // 2 + 1), np.result_type(audio, 1j))

    def transform_channel(channel):
        frames = sliding_window_view(np.pad(audio[channel], n_fft // 2), n_fft)[::hop]
        buffer = np.empty((64, n_fft), audio.dtype)
        for start in range(0, frame_count, len(buffer)):
            tile = frames[start : start + len(buffer)]
            windowed = np.multiply(tile, window, out=buffer[: len(tile)])
            ducc0.fft.r2c(windowed, axes=(1,), out=spectrum[channel, start : start + len(tile)])

    if len(audio) == 1:
        transform_channel(0)
    else:
        with ThreadPoolExecutor(torch.get_num_threads()) as executor:
            list(executor.map(transform_channel, range(len(audio))))
    return spectrum.mT


def create_stft_functions(audio, n_fft):
    window = signal.get_window("hann", n_fft).astype(convert_to_float(audio[:, :1]).dtype)
    window_tensor, hop = torch.from_numpy(window), n_fft // 4

    def run_torch():
        tensor = torch.from_numpy(convert_to_float(audio))
        return torch.stft(
            tensor, n_fft, hop, window=window_tensor, pad_mode="constant", return_complex=True
        )

    return {
        "uwsep": lambda: uwsep.stft(audio, n_fft),
        "ducc0 on tiles": lambda: compute_ducc0_stft(convert_to_float(audio), window, hop),
        "torch": run_torch,
        "SciPy": lambda: signal.stft(convert_to_float(audio), 1, window, n_fft, n_fft - hop),
        "librosa": lambda: librosa.stft(convert_to_float(audio), n_fft=n_fft, window=window),
        "NumPy reference": lambda: transform.stft(convert_to_float(audio), window, hop),
    }


def create_istft_functions(audio, n_fft, mask_count=0):
    spectrum, length, hop = uwsep.stft(audio, n_fft), audio.shape[-1], n_fft // 4
    window = signal.get_window("hann", n_fft).astype(spectrum.real.dtype)
    shape = (mask_count, *spectrum.mT.shape[1:])
    masks = np.random.default_rng(0).random(shape, window.dtype).mT if mask_count else None

    def apply_masks():
        tensor = torch.from_numpy(spectrum)
        return tensor * torch.from_numpy(masks) if mask_count else tensor

    def run_torch(tensor):
        return torch.istft(tensor, n_fft, hop, window=torch.from_numpy(window), length=length)

    return {
        "uwsep": lambda: uwsep.istft(spectrum, length=length, n_fft=n_fft, masks=masks),
        "torch": lambda: run_torch(apply_masks()),
        "torch, row by row": lambda: [run_torch(row) for row in apply_masks()],
        "NumPy reference": lambda: transform.istft(spectrum, window, hop, length, masks),
    }


def create_feature_functions(audio, n_fft):
    spectrum, frequencies_hz = uwsep.stft(audio, n_fft), np.fft.rfftfreq(n_fft, 1 / 48_000)
    max_delay_s = 0.15 / 1500
    return {
        "uwsep": lambda: uwsep.spatial_features(spectrum, 48_000, 0.15, n_fft=n_fft),
        "NumPy reference": lambda: features.compute_features(
            spectrum, frequencies_hz, max_delay_s, "polar", 0
        ),
    }


def create_k_means_functions(points, n_clusters, n_iter, *, include_seeding=False):
    """Each function returns its iteration count, which is `n_iter` for unclustered `points`."""
    initial_centres, weights = points[:n_clusters].copy(), np.ones(len(points), points.dtype)
    options = {"n_init": 1, "max_iter": n_iter, "tol": 0, "return_n_iter": True}
    options |= {"random_state": 0} if include_seeding else {"init": initial_centres}

    def run_faiss():
        model = faiss.Kmeans(
            points.shape[1], n_clusters, niter=n_iter, max_points_per_centroid=len(points)
        )
        model.train(points, init_centroids=initial_centres)
        model.assign(points)
        return n_iter

    def run_numpy():
        clustering.run_lloyd(points, weights, initial_centres, n_iter, 0)
        return n_iter

    return {
        "uwsep": lambda: uwsep.k_means(points, n_clusters, **options)[-1],
        "scikit-learn": lambda: cluster.k_means(points, n_clusters, **options)[-1],
        "faiss": run_faiss,
        "NumPy reference": run_numpy,
    }


def create_demixing_functions(method, audio, sample_rate, n_sources, n_iter, n_fft=2048):
    options = {"method": method, "n_sources": n_sources, "n_iter": n_iter, "n_fft": n_fft}

    def run_numpy():
        spectrum = uwsep.stft(audio, n_fft)
        if method == "auxiva":
            filters = demixing.fit_auxiva(spectrum, n_sources, n_iter)
        else:
            factors = (np.ones((n_sources, 2, size), np.float32) for size in spectrum.shape[1:])
            filters = demixing.fit_ilrma(spectrum, *factors, n_iter)
        return uwsep.istft(demixing.apply_filters(spectrum, filters), n_fft=n_fft)

    def run_pyroomacoustics():
        source_spectra = getattr(bss, method)(uwsep.stft(audio, n_fft).T, n_sources, n_iter)
        return uwsep.istft(source_spectra.T, n_fft=n_fft)

    return {
        "uwsep": lambda: uwsep.separate(audio, sample_rate, **options),
        "NumPy reference": run_numpy,
        "pyroomacoustics": run_pyroomacoustics,
    }


def create_fastica_functions(audio, sample_rate, n_sources):
    def run_scikit_learn():
        return FastICA(n_sources, random_state=0).fit_transform(convert_to_float(audio).T)

    return {
        "uwsep": lambda: uwsep.separate(audio, sample_rate, method="fastica", n_sources=n_sources),
        "scikit-learn": run_scikit_learn,
    }


def patch_spatial_kernels(monkeypatch):
    """Replace each kernel of the spatial method with its NumPy reference or with scikit-learn."""

    def compute_stft(audio, n_fft, hop, window):
        spectrum = transform.stft(audio, get_window_samples(window, n_fft, audio.dtype), hop)
        return np.ascontiguousarray(spectrum.mT).mT

    def compute_masks(audio, stft_settings, steering, noise_threshold):
        window = get_window_samples(stft_settings.window, stft_settings.n_fft, audio.dtype)
        return features.compute_direction_masks(
            audio, window, stft_settings.hop, steering, noise_threshold
        )

    def run_k_means(points, n_clusters, **options):
        return cluster.k_means(points, n_clusters, **options | {"random_state": 0})

    monkeypatch.setattr(noise_floor, "stft", compute_stft)
    monkeypatch.setattr(bin_sampling, "stft", compute_stft)
    monkeypatch.setattr(spatial_method, "compute_direction_masks", compute_masks)
    monkeypatch.setattr(fit, "k_means", run_k_means)
    monkeypatch.setattr(fit, "compute_features", features.compute_features)
