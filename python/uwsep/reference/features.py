"""Spatial features (Chen et al., eq. 7–12), and masks from directions."""

import numpy as np

from uwsep.reference.transform import istft, stft


def compute_features(
    spectrum: np.ndarray, frequencies: np.ndarray, max_delay: float, form: str, reference: int
) -> np.ndarray:
    """Map `(channels, bins, frames)` to `(bins, frames, 2 * channels)`."""
    magnitude = np.abs(spectrum)
    norm = np.sqrt(np.sum(magnitude**2, axis=0))  # eq. 8
    alpha = magnitude / np.where(norm > 0, norm, np.inf)  # eq. 7
    beta_f = np.where(frequencies > 0, 4 * np.pi * max_delay * frequencies, np.inf)
    # Adding zero clears negative zeros, whose angle would be ±π.
    phase = np.angle(spectrum * spectrum[reference].conj() + 0)
    phi = phase / beta_f.astype(phase.dtype)[:, None]  # eq. 9
    parts = (alpha, phi) if form == "polar" else (alpha * np.cos(phi), alpha * np.sin(phi))
    return np.ascontiguousarray(np.moveaxis(np.concatenate(parts), 0, -1))


def compute_direction_masks(
    audio: np.ndarray,
    window: np.ndarray,
    hop: int,
    steering: np.ndarray,
    noise_threshold: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tracks `(sources, samples)` and their masks `(sources, bins, frames)`."""
    spectrum = stft(audio, window, hop)
    vectors = steering.astype(spectrum.dtype)
    beams = vectors.conj() @ spectrum.transpose(1, 0, 2)  # (bins, sources, frames)
    labels = np.abs(beams).argmax(axis=1)
    beam = np.take_along_axis(beams, labels[:, None], axis=1)[:, 0]
    image = beam * np.take_along_axis(vectors[..., 0], labels, axis=1)
    power = np.sum(np.abs(spectrum) ** 2, axis=0)
    masks = (labels == np.arange(steering.shape[1])[:, None, None]) & (
        power > noise_threshold[:, None]
    )
    combined = np.where(power - np.abs(beam) ** 2 > noise_threshold[:, None], spectrum[0], image)
    return istft(combined, window, hop, audio.shape[1], masks), masks
