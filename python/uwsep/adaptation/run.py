"""`adapt_model`: from annotations to a model file."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from torch import nn

from uwsep.adaptation.annotations import read_annotations
from uwsep.adaptation.examples import (
    MIN_EXAMPLE_COUNT,
    assign_labels,
    split_examples,
)
from uwsep.adaptation.grids import design_label_detectors, design_site_detector
from uwsep.adaptation.scoring import HeldOutScores, compute_confidences, summarise_confidences
from uwsep.adaptation.training import DetectorTrainer
from uwsep.analysis.event_detection import CONTINUOUS_TRACKS
from uwsep.audio.reading import PathLike
from uwsep.models.model_file import (
    MODEL_FILE_NAME,
    read_model,
    resolve_model_path,
    resolve_network,
    save_model,
)
from uwsep.models.network import Network
from uwsep.models.stems.detector import Detector
from uwsep.models.stems.network import StemNetwork
from uwsep.separation.table import SHIPPED_MODEL
from uwsep.support.checks import validate_integer
from uwsep.support.errors import InputError
from uwsep.support.preserving import write_preserving
from uwsep.support.progress import show_progress_bar

_DEFAULT_STEM = "biological"
_MAX_LABEL_COUNT = 256
_MAX_AUC_DROP = 0.05  # within the sampling error of a few held-out examples


@dataclass(frozen=True)
class Adaptation:
    """The result of `adapt_model`.

    Attributes:
        model: The path of the new model file.
        labels: The number of calls of each learned label.
        site_stems: The stems whose events are corrected for the site's noise.
        held_out_calls, held_out_noise: The examples of each kind that were not trained on.
        before, after: `missed_count`, `false_count` and `auc` on them.
    """

    model: Path
    labels: dict[str, int]
    site_stems: list[str]
    held_out_calls: int
    held_out_noise: int
    before: HeldOutScores
    after: HeldOutScores

    def to_dict(self) -> dict[str, object]:
        """Return the fields as JSON values, with None for an undefined AUC."""
        scores = {
            name: x._asdict() | {"auc": None if np.isnan(x.auc) else x.auc}
            for name, x in (("before", self.before), ("after", self.after))
        }
        return asdict(self) | {"model": str(self.model)} | scores


def adapt_model(
    labelled: PathLike,
    out: PathLike,
    *,
    model: PathLike | Network = SHIPPED_MODEL,
    recordings: PathLike | None = None,
    label_column: str | None = None,
    partial: bool = False,
    stem: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    show_progress: bool = True,
) -> Adaptation:
    """Teach a stems model an analyst's labels and a site's noise. Its stems don't change.

    Args:
        labelled: A directory of results with verdicts from `uwsep review`, of audio with Raven
            tables, or of one subdirectory of clips for each label and `negative` for none.
        out: The model file to write, or a directory for `model.safetensors`.
        model: The model to start from. The labels that it already has are kept.
        recordings: The directory of the audio, if it is not where the tables say or lie.
        label_column: The column of the Raven tables that holds the label.
        partial: Whether the Raven tables mark only some of the calls.
        stem: The stem of labels whose annotations name none. By default, `"biological"`.
        steps: The training steps of each network. By default it grows with the example count.
        seed: Selects the held-out examples and the augmentation.
        show_progress: Whether to show a progress bar on stderr.

    Raises:
        InputError: If there is too little to learn from, or the new model is worse on the held-out
            examples. No file is then written.
    """
    seed = validate_integer(seed, "seed", minimum=0)
    steps = None if steps is None else validate_integer(steps, "steps")
    parent = resolve_network(model)
    if not isinstance(parent, StemNetwork):
        raise InputError(f"model is for method {parent.method!r}, but only stems can be adapted")
    path = _resolve_output_path(Path(out).expanduser())
    event_stems = [x for x in parent.settings.stems if x not in CONTINUOUS_TRACKS]
    if not event_stems or stem not in (None, *event_stems):
        raise InputError(f"stem must be one of the model's event stems {event_stems}, not {stem!r}")
    stem = stem or (_DEFAULT_STEM if _DEFAULT_STEM in event_stems else event_stems[0])
    recordings = None if recordings is None else Path(recordings).expanduser()
    annotations = read_annotations(
        Path(labelled).expanduser(), recordings, label_column, partial=partial
    )
    annotations = assign_labels(annotations, event_stems, stem)
    label_counts = Counter(x.label for x in annotations if x.label)
    if len(label_counts) > _MAX_LABEL_COUNT:
        raise InputError(f"there are {len(label_counts)} labels, above {_MAX_LABEL_COUNT}")
    rng = np.random.default_rng(seed)
    training, held_out = split_examples(annotations, rng)

    grids = design_label_detectors(training)
    parent_outputs = [x for settings in parent.settings.detectors for x in settings.outputs]
    outputs = [*parent_outputs, *(x for settings in grids for x in settings.outputs)]
    site_stems = set(event_stems) - {x.stem for x in outputs if x.label}
    rejected = [x for x in training if x.role == "rejected" and x.stem in site_stems]
    if len(rejected) >= MIN_EXAMPLE_COUNT - 1:  # One is held out.
        grids.append(design_site_detector(rejected))
    if not grids:
        raise InputError(
            f"{labelled} has too little to learn from: it needs {MIN_EXAMPLE_COUNT} calls of one "
            f"label, or {MIN_EXAMPLE_COUNT} rejected events of stems that have no label"
        )
    trainer = DetectorTrainer(annotations, training, held_out, rng, steps)
    with show_progress_bar("Adapting", trainer.count_steps(grids), show=show_progress) as advance:
        detectors = [trainer.train_detector(settings, advance) for settings in grids]
        networks = [parent, _attach_detectors(parent, detectors)]
        if not grids[-1].outputs[0].label:
            detectors[-1] = trainer.refit_site_detector(detectors[-1], advance)
            networks.append(_attach_detectors(parent, detectors))

    network = networks[-1]
    stems = {x.stem for settings in grids for x in settings.outputs}
    held_out = [x for x in held_out if x.role == "background" or x.stem in stems or not x.stem]
    detector_sets = [x.get_detectors() for x in networks]
    confidences = compute_confidences(network, detector_sets, held_out, stems)
    is_call = np.array([x.role == "call" for x in confidences], bool)
    columns = np.reshape(list(confidences.values()), (-1, len(networks))).T
    before, after, *refitted = (summarise_confidences(is_call, column) for column in columns)
    for scores in (after, *refitted):
        _check_improvement(before, scores, len(held_out))
    site_outputs = [x.stem for x in grids[-1].outputs if not x.label]
    counts = int(is_call.sum()), int((~is_call).sum())
    result = Adaptation(
        path, dict(label_counts.most_common()), site_outputs, *counts, before, after
    )
    summary = {name: value for name, value in result.to_dict().items() if name != "model"}
    network.provenance = parent.provenance | {"adaptation": summary | {"seed": seed}}
    with write_preserving(path) as temporary_path:
        save_model(network, temporary_path)
    return result


def _resolve_output_path(path: Path) -> Path:
    """Return the model file for `out`, and create its directory. It must not be another file."""
    if path.is_dir():
        path /= MODEL_FILE_NAME
    if path.exists():
        try:
            read_model(resolve_model_path(path))
        except InputError as error:
            raise InputError(f"out is {path}, which exists and is not a model") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _attach_detectors(parent: StemNetwork, detectors: Sequence[Detector]) -> StemNetwork:
    """Return a CPU copy of `parent` with `detectors`, after its own that are not replaced."""

    def get_keys(detector: Detector) -> set[tuple[str, str]]:
        return {(x.label, "" if x.label else x.stem) for x in detector.settings.outputs}

    new_keys = set().union(*map(get_keys, detectors))
    detectors = [*(x for x in parent.get_detectors() if get_keys(x) - new_keys), *detectors]
    network = copy.deepcopy(parent).cpu().eval()
    network.settings = parent.settings.model_copy(
        update={"detectors": tuple(x.settings for x in detectors)}
    )
    network.detectors = nn.ModuleList(copy.deepcopy(x).cpu() for x in detectors)
    return network


def _check_improvement(before: HeldOutScores, after: HeldOutScores, example_count: int) -> None:
    error_counts = [x.missed_count + x.false_count for x in (before, after)]
    max_auc_drop = _MAX_AUC_DROP * (error_counts[1] < error_counts[0])
    if error_counts[1] > error_counts[0] or after.auc < before.auc - max_auc_drop:
        raise InputError(
            f"no model was written, because adapting made it worse on {example_count} held-out "
            f"examples (errors {error_counts[0]} to {error_counts[1]}, AUC {before.auc:.2f} to "
            f"{after.auc:.2f}): check the labels, or add more"
        )
