"""Batches that teach a detector to tell a site's rejected events from any other event.

The other events are the accepted ones, and synthetic calls, pings and blasts added to the site's
background. They are diverse enough that the detector passes what it has never seen.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.crops import Crops, CropSampler, Excerpt
from uwsep.adaptation.fitting import BATCH_SIZE, Batch
from uwsep.adaptation.synthetic_events import add_events
from uwsep.models.stems.detector import DetectorSettings

_ROLE_WEIGHTS = {"rejected": 0.85, "call": 0.15}
_MIN_AMPLIFIED_SNR = 2.0
_AUGMENTATION_STRENGTH = 0.4  # any stronger, and a rejected sound comes to resemble real calls
_SYNTHETIC_COUNT = BATCH_SIZE // 2


def iterate_site_batches(
    excerpts: dict[Annotation, Excerpt],
    settings: DetectorSettings,
    events: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """Yield batches without end. All outputs of the detector get the same targets."""
    sampler, output_count = CropSampler(list(excerpts.values())), len(settings.outputs)
    roles = [example.role for example in excerpts]
    weights = np.array([_ROLE_WEIGHTS[role] / roles.count(role) for role in roles])
    weights *= np.sqrt([excerpt.bounds[1] - excerpt.bounds[0] for excerpt in excerpts.values()])
    is_call = np.array(roles) == "call"
    while True:
        indices = rng.choice(len(weights), BATCH_SIZE, p=weights / weights.sum())
        snr, is_negative, is_in_box = sampler.sample_crops(rng, indices, _AUGMENTATION_STRENGTH)
        is_positive = is_call[indices]
        # A louder instance of a rejected sound is still noise.
        exponents = rng.uniform(-0.5, 1, (BATCH_SIZE, 1, 1)).clip(0).astype(np.float32)
        snr *= (ndimage.uniform_filter(snr, (1, 3, 3)) / _MIN_AMPLIFIED_SNR).clip(
            1, 30
        ) ** exponents
        synthetic = slice(_SYNTHETIC_COUNT)
        # Half of the synthetic events overlap a real one, which must not hide them.
        snr[: _SYNTHETIC_COUNT // 2] = sampler.sample_background(rng, _SYNTHETIC_COUNT // 2)
        snr[synthetic], is_in_box[synthetic] = add_events(rng, snr[synthetic], events)
        is_negative[synthetic], is_positive[synthetic] = False, True
        yield Batch(
            Crops(snr, is_negative, is_in_box),
            is_positive[:, None].repeat(output_count, axis=1),
            is_dense=np.zeros(BATCH_SIZE, bool),
            is_clip=np.zeros(BATCH_SIZE, bool),
        )
