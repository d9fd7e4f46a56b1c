"""Choosing each detector's examples, size and training length, and training it."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from uwsep.adaptation.annotations import Annotation
from uwsep.adaptation.calibration import calibrate_labels, calibrate_site
from uwsep.adaptation.crops import Excerpt, compute_excerpts
from uwsep.adaptation.examples import AnnotationIndex
from uwsep.adaptation.fitting import create_detector, fit_detector, iterate_label_batches
from uwsep.adaptation.site_noise import iterate_site_batches
from uwsep.adaptation.synthetic_events import synthesise_events
from uwsep.models.stems.detector import Detector
from uwsep.models.stems.detector_settings import DetectorSettings

_MEMBER_COUNT = 4
_LARGE_MEMBER_COUNT = 8  # from `_LARGE_EXAMPLE_COUNT` training examples
_LARGE_EXAMPLE_COUNT = 1000
_LABEL_STEP_RANGE = (600, 1000)  # one step per example; longer training fits label errors
_SITE_STEP_COUNT = 250  # before the held-out check, and again after it
_STRENGTH_RANGE = (0.5, 1.0)  # of the augmentation, which varies so that the members' errors do
_SYNTHETIC_EVENT_COUNT = 300
_CALIBRATION_EVENT_COUNT = 100

type ProgressCallback = Callable[[float], None]


class DetectorTrainer:
    """Trains and calibrates detectors on one split of the annotations.

    `step_count` overrides the training steps of each member.
    """

    def __init__(
        self,
        annotations: list[Annotation],
        training: list[Annotation],
        held_out: list[Annotation],
        rng: np.random.Generator,
        step_count: int | None,
    ) -> None:
        self._annotation_index = AnnotationIndex(annotations)
        self._training, self._held_out, self._rng = training, held_out, rng
        self._label_steps = step_count or int(np.clip(len(training), *_LABEL_STEP_RANGE))
        self._site_steps = step_count or _SITE_STEP_COUNT
        is_large = len(training) >= _LARGE_EXAMPLE_COUNT
        self._member_count = _LARGE_MEMBER_COUNT if is_large else _MEMBER_COUNT

    def count_steps(self, grids: Sequence[DetectorSettings]) -> int:
        """Return the total progress of training `grids`, and of refitting the site's."""
        return self._member_count * sum(
            self._label_steps if x.outputs[0].label else 2 * self._site_steps for x in grids
        )

    def train_detector(self, grid: DetectorSettings, advance: ProgressCallback) -> Detector:
        """Return a calibrated detector that has not trained on the held-out examples."""
        settings = grid.model_copy(update={"member_count": self._member_count})
        detector = create_detector(settings, int(self._rng.integers(2**63)))
        if settings.outputs[0].label:
            self._fit_labels(detector, advance)
        else:
            self._fit_site(detector, self._training, self._held_out, advance)
        return detector

    def refit_site_detector(self, detector: Detector, advance: ProgressCallback) -> Detector:
        """Return a copy that has also trained on the held-out examples.

        A site has many kinds of noise, and a held-out event may be the only one of its kind.
        """
        detector = copy.deepcopy(detector)
        self._fit_site(detector, self._training + self._held_out, [], advance)
        return detector

    def _fit_labels(self, detector: Detector, advance: ProgressCallback) -> None:
        settings, member_count = detector.settings, self._member_count
        training, held_out = (
            self._compute_excerpts(
                [x for x in examples if x.role != "call" or x.label], self._held_out, settings
            )
            for examples in (self._training, self._held_out)
        )
        events = synthesise_events(self._rng, _SYNTHETIC_EVENT_COUNT)
        strengths = np.linspace(*_STRENGTH_RANGE, member_count).tolist()
        batches = [
            iterate_label_batches(training, settings, events, rng, strength)
            for rng, strength in zip(self._rng.spawn(member_count), strengths, strict=True)
        ]
        fit_detector(detector, batches, self._label_steps, advance)
        calibrate_labels(detector, held_out)

    def _fit_site(
        self,
        detector: Detector,
        examples: list[Annotation],
        held_out: list[Annotation],
        advance: ProgressCallback,
    ) -> None:
        settings, rng = detector.settings, self._rng
        stems = {output.stem for output in settings.outputs}
        examples = [
            x for x in examples if x.role == "call" or (x.role == "rejected" and x.stem in stems)
        ]
        excerpts = self._compute_excerpts(examples, held_out, settings)
        events = synthesise_events(rng, _SYNTHETIC_EVENT_COUNT, stems)
        batches = [
            iterate_site_batches(excerpts, settings, events, member_rng)
            for member_rng in rng.spawn(self._member_count)
        ]
        fit_detector(detector, batches, self._site_steps, advance)
        unseen_events = synthesise_events(rng, _CALIBRATION_EVENT_COUNT, stems)
        calibrate_site(detector, excerpts, unseen_events, rng)

    def _compute_excerpts(
        self, examples: list[Annotation], held_out: list[Annotation], settings: DetectorSettings
    ) -> dict[Annotation, Excerpt]:
        held_out_index = AnnotationIndex(held_out)
        return compute_excerpts(examples, self._annotation_index, held_out_index, settings)
