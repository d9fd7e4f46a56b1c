"""Runs every compiled kernel on seeded inputs. Loaded by `test_runtime.py` and its subprocesses."""

import numpy as np

import uwsep
from uwsep._core import native
from uwsep.dsp import beamforming, demixing, layers
from uwsep.dsp.bubble_fdtd import FdtdLine, FdtdScheme, run_bubble_fdtd
from uwsep.dsp.cell_filter import CellMasks, compute_cell_power
from uwsep.dsp.clustering import find_nearest_centres
from uwsep.dsp.cross_power import sum_cross_power
from uwsep.dsp.directions import compute_direction_masks
from uwsep.dsp.pair_sums import compute_pair_sums
from uwsep.dsp.subtraction import subtract_lowpass, subtract_sources
from uwsep.dsp.transform import Transform


def generate_complex_noise(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def run_spectral_kernels(rng, dtype):
    audio = rng.normal(size=(3, 100_000)).astype(dtype)
    # The first size selects the tiled FFT, and the second the single-signal FFT, in every build.
    for n_fft in (60, 4096):
        spectrum = uwsep.stft(audio, n_fft)
        masks = rng.random((2, *spectrum.shape[1:])).astype(dtype)
        yield f"stft-{n_fft}", spectrum
        yield f"cross-power-{n_fft}", sum_cross_power(audio, np.hanning(n_fft), n_fft // 2)
        yield f"istft-{n_fft}", uwsep.istft(spectrum)
        yield f"istft-soft-masks-{n_fft}", uwsep.istft(spectrum, masks=masks)
        yield f"istft-binary-masks-{n_fft}", uwsep.istft(spectrum, masks=masks > 0.5)

    spectrum = generate_complex_noise(rng, 3, 129, 400).astype(np.result_type(dtype, 1j))
    filters = generate_complex_noise(rng, 2, 3, 129)
    yield "spatial-features", uwsep.spatial_features(spectrum, 8000, 1.0)
    yield "filtered-spectrum", demixing.apply_filters(spectrum, filters)

    steering = generate_complex_noise(rng, 129, 2, 3)
    steering /= np.linalg.norm(steering, axis=-1, keepdims=True)
    transform = Transform(256, 128, "hann")
    tracks, masks = compute_direction_masks(audio, transform, steering, np.full(129, 100.0))
    yield "direction-tracks", tracks
    yield "direction-masks", masks

    for name, sums in compute_pair_sums(audio, audio + audio[::-1] / 2)._asdict().items():
        yield f"pair-sums-{name}", sums


def run_clustering_kernels(rng, dtype):
    # The clusters are well separated, so that rounding cannot change a label.
    means = np.repeat(20 * np.eye(4, 6), 15_001, axis=0)
    points = (means + rng.normal(size=means.shape)).astype(dtype)
    centres, labels, inertia = uwsep.k_means(points, 4, random_state=0)
    yield "k-means-centres", centres
    yield "k-means-labels", labels
    yield "k-means-inertia", np.array(inertia)
    yield "nearest-centres", find_nearest_centres(points, centres)


def run_fdtd_kernel(dtype):
    scheme = FdtdScheme(courant=0.95, time_step=0.8, damping=0.02, heat_ratio=1.4, inertia=0.92)
    source = (5e-3 * np.hanning(600) * np.sin(0.06 * np.arange(600))).astype(dtype)
    couplings = {
        "uniform": np.broadcast_to(dtype(0.16), 500),
        "layered": np.where(np.arange(500) % 90 > 30, 0.16, 0).astype(dtype),
    }
    probes = np.array([0, 250, 499], np.int64)
    lines = [FdtdLine(scheme, source, coupling, probes, probes) for coupling in couplings.values()]
    for name, probe_signals in zip(couplings, run_bubble_fdtd(lines), strict=True):
        yield f"fdtd-{name}", probe_signals


def run_march_kernel(rng, dtype):
    # The first length needs narrow SIMD vectors, and the second level the iterated nonlinear term.
    for sample_count, level_pa in [(20, 100), (700, 100), (300, 3000)]:
        signals = level_pa * rng.normal(size=(3, sample_count)).astype(dtype)
        yield f"march-{sample_count}", uwsep.back_propagate(signals, 4000, 50, steps=8)


def run_array_kernels(rng, channel_count):
    """Run the kernels that have only a float32 overload."""
    bin_count, frame_count, point_count = 37, 200, 20_001
    spectrum = generate_complex_noise(rng, channel_count, bin_count, frame_count)
    spectrum *= rng.uniform(0.3, 2, (channel_count, 1, frame_count))
    bases, activations = (rng.uniform(0.1, 1, (2, 2, size)) for size in (bin_count, frame_count))
    yield "auxiva", demixing.fit_auxiva(spectrum, 2, 4)
    yield "ilrma", demixing.fit_ilrma(spectrum, bases, activations, 4)

    phase_cycles = rng.normal(0, 0.02, (2, channel_count, frame_count))
    matrices = [(1 - value) * np.eye(channel_count) + value for value in (0.9, 0.9, 0.3)]
    coherence = np.repeat(np.array(matrices)[..., None], bin_count, axis=-1)
    yield "wiener-filter", beamforming.apply_wiener_filter(spectrum, phase_cycles, coherence, 5)

    factors = rng.normal(size=(channel_count, channel_count + 4, point_count))
    misfit = beamforming.compute_steering_misfit(
        generate_complex_noise(rng, channel_count, point_count),
        rng.uniform(0, 8000, point_count),
        rng.uniform(-2, 2, point_count),
        np.einsum("mkp,nkp->mnp", factors, factors),
        rng.normal(size=(5, 3, channel_count)) * [[1e-3], [1e-5], [0.3]],
    )
    yield "steering-misfit", misfit


def run_cell_kernels(rng, dtype):
    audio = rng.normal(size=(2, 60_000)).astype(dtype)
    yield "high-pass", subtract_lowpass(audio, 13, np.hanning(71) / 35)
    yield "residual", subtract_sources(audio, audio[None, ::-1])[0]
    for transform in (Transform(60, 15), Transform(1024, 256)):
        edges, gains = np.arange(23) ** 2, np.ones(transform.n_fft // 2 + 1)
        power = compute_cell_power(audio, transform, edges)
        masks = CellMasks(transform, rng.random(power.shape, np.float32), edges, gains)
        yield f"cell-power-{transform.n_fft}", power
        yield f"cell-tracks-{transform.n_fft}", masks.filter_samples(audio, 999, 60_000)


def run_network_kernels(rng):
    def generate_noise(*shape):
        return rng.standard_normal(shape, np.float32)

    maps, bias = generate_noise(41, 35, 48), generate_noise(48)
    for size in (2, 3):
        layer = layers.Convolution(generate_noise(21, 48, size, size), bias[:21], padding=(1, 1))
        yield f"convolution-{size}", layer.apply(maps, has_relu=True)
    yield "depthwise", layers.convolve_depthwise(maps, generate_noise(3, 3, 48), bias)
    yield "normalised", layers.normalise_channels(maps, bias, bias, 1e-5)
    yield "attention", layers.compute_attention(*generate_noise(3, 2, 9, 32) / 2)
    features, masks = np.empty((70, 32, 8), np.float32), np.empty((3, 70, 32), np.float32)
    native.stem_features(generate_noise(70, 32) ** 2, True, features)
    native.stem_masks(generate_noise(35, 16, 15), features[..., 0], masks)
    yield "stem-features", features
    yield "stem-masks", masks


def compute_kernel_outputs():
    """Return each kernel's outputs by name, for every dtype and channel-count specialisation."""
    rng = np.random.default_rng(0)
    outputs = dict(run_network_kernels(np.random.default_rng(1)))
    for dtype in (np.float32, np.float64):
        for name, values in [
            *run_spectral_kernels(rng, dtype),
            *run_clustering_kernels(rng, dtype),
            *run_cell_kernels(np.random.default_rng(1), dtype),
            *run_fdtd_kernel(dtype),
            *run_march_kernel(np.random.default_rng(1), dtype),
        ]:
            outputs[f"{name}-{dtype.__name__}"] = values
    for channel_count in (2, 3, 4, 5, 6):
        for name, values in run_array_kernels(rng, channel_count):
            outputs[f"{name}-{channel_count}-channels"] = values
    return outputs
