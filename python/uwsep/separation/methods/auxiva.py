"""`auxiva`: independent vector analysis (Ono, 2011), with extra channels used as in OverIVA."""

from functools import partial

from uwsep.audio.recording import Recording
from uwsep.dsp.demixing import fit_auxiva
from uwsep.separation.bss.demixing import MAX_ITERATIONS, create_demixing_separator
from uwsep.separation.separator import Separator, get_default_track_layout
from uwsep.support.checks import validate_integer

DEFAULT_MODEL: str | None = None
get_track_layout = get_default_track_layout


def create_separator(
    recording: Recording, *, n_sources: int, n_iter: int = 50, n_fft: int | None = None
) -> Separator:
    """Fit one demixing matrix per bin, so that the sources' envelopes are independent.

    Args:
        recording: With at least `n_sources` channels.
        n_sources: The number of tracks.
        n_iter: The number of iterative projection updates.
        n_fft: The frame length in samples. The default is 64 ms.
    """
    n_iter = validate_integer(n_iter, "n_iter", maximum=MAX_ITERATIONS)
    fit_filters = partial(fit_auxiva, n_iter=n_iter)
    return create_demixing_separator(recording, "auxiva", n_sources, n_fft, fit_filters)
