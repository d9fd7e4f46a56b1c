"""`ilrma`: independent low-rank matrix analysis (Kitamura et al., 2016)."""

import numpy as np

from uwsep.audio.recording import Recording
from uwsep.dsp.demixing import fit_ilrma
from uwsep.separation.bss.demixing import MAX_ITERATIONS, create_demixing_separator
from uwsep.separation.separator import Separator, get_default_track_layout
from uwsep.support.checks import validate_integer

DEFAULT_MODEL: str | None = None
get_track_layout = get_default_track_layout


def create_separator(
    recording: Recording,
    *,
    n_sources: int,
    n_iter: int = 50,
    n_components: int = 2,
    n_fft: int | None = None,
    seed: int = 0,
) -> Separator:
    """Fit one demixing matrix per bin, so that each source's spectrogram has low rank.

    Args:
        recording: With at least `n_sources` channels.
        n_sources: The number of tracks.
        n_iter: The number of updates.
        n_components: The rank of each source's spectrogram.
        n_fft: The frame length in samples. The default is 64 ms.
        seed: For the initial bases and activations.
    """
    n_iter = validate_integer(n_iter, "n_iter", maximum=MAX_ITERATIONS)
    n_components = validate_integer(n_components, "n_components", maximum=64)

    def fit_filters(spectrum: np.ndarray, source_count: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        # Nearly flat bases initialise all bins alike, which avoids permutations between bins.
        bases = rng.uniform(0.9, 1, (source_count, n_components, spectrum.shape[1]))
        activations = rng.uniform(0.1, 1, (source_count, n_components, spectrum.shape[2]))
        return fit_ilrma(spectrum, bases, activations, n_iter)

    return create_demixing_separator(recording, "ilrma", n_sources, n_fft, fit_filters)
