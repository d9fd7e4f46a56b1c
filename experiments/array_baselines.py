"""Compare `auxiva` and `ilrma` with pyroomacoustics, on mixtures that meet their assumptions.

The sources are noise bursts, and the impulse responses are shorter than a frame. Both libraries
run 50 iterations.
"""

import numpy as np
from array_simulation import compute_si_sdr_improvements
from pyroomacoustics import bss
from scipy import signal

import uwsep

SAMPLE_RATE, SAMPLE_COUNT, SEED_COUNT = 32_000, 128_000, 4


def generate_mixture(
    channel_count: int, n_sources: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixture, and each source's image on the first channel."""
    rng = np.random.default_rng(seed)
    envelopes = np.repeat(rng.gamma(0.4, size=(n_sources, SAMPLE_COUNT // 4000)), 4000, axis=1)
    sources = signal.lfilter([1], [1, -0.8], envelopes * rng.normal(size=envelopes.shape))
    responses = rng.normal(size=(n_sources, channel_count, 200)) * np.exp(-np.arange(200) / 30)
    images = signal.fftconvolve(sources[:, None], responses, axes=-1)[..., :SAMPLE_COUNT]
    noiseless = images.sum(axis=0)
    mixture = noiseless / noiseless.std() + 0.01 * rng.normal(size=noiseless.shape)
    return mixture.astype(np.float32), images[:, 0]


def score_libraries(method: str, channel_count: int, n_sources: int, seed: int) -> list[float]:
    """Return the mean SI-SDR improvement in dB of uwsep, then of pyroomacoustics."""
    mixture, references = generate_mixture(channel_count, n_sources, seed)
    separation = uwsep.separate(mixture, SAMPLE_RATE, method=method, n_sources=n_sources)
    np.random.seed(seed)  # noqa: NPY002 (pyroomacoustics uses the global generator)
    spectra = getattr(bss, method)(uwsep.stft(mixture).T, n_src=n_sources, n_iter=50)
    return [
        compute_si_sdr_improvements(estimates, references, mixture[0])[0].mean()
        for estimates in (separation.sources, uwsep.istft(spectra.T, length=SAMPLE_COUNT))
    ]


def main() -> None:
    print("| Method | Channels | Sources | uwsep | pyroomacoustics |")
    for method in ("auxiva", "ilrma"):
        for channel_count, n_sources in ((2, 2), (3, 3), (4, 4), (4, 2)):
            if method == "ilrma" and channel_count > n_sources:
                continue  # pyroomacoustics' ILRMA supports only the determined case.
            scores = [
                score_libraries(method, channel_count, n_sources, seed)
                for seed in range(SEED_COUNT)
            ]
            cells = " | ".join(f"{score_db:.1f} dB" for score_db in np.mean(scores, axis=0))
            print(f"| `{method}` | {channel_count} | {n_sources} | {cells} |")


if __name__ == "__main__":
    main()
