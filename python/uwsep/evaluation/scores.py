"""Scoring estimates against references."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from uwsep.audio.resampling import resample_audio
from uwsep.evaluation.bss_eval import BSS_EVAL_KEYS, compute_bss_eval
from uwsep.evaluation.example_batches import ExampleBatch, split_examples
from uwsep.evaluation.metrics import (
    compute_energy,
    compute_mask_metrics,
    compute_metrics,
    divide_safely,
)
from uwsep.evaluation.track_sets import TrackSet, load_track_set
from uwsep.separation.result import Separation
from uwsep.support.checks import check_finite
from uwsep.support.errors import InputError

_CHUNK_SAMPLES = 1 << 16  # over all tracks, so that a chunk fits in the CPU cache
_COSINE_EPSILON = 1e-15  # keeps the SI-SDR of each candidate pair finite
_NAME_MATCH_SCORE = 1e9  # exceeds any sum of SI-SDRs


class Scores(Mapping[str, np.ndarray]):
    """Each metric by name, with one value for each reference: `(*batch, references)`.

    | Key | Metric |
    | --- | --- |
    | `si_sdr` | Scale-invariant SDR, in dB. |
    | `si_sdr_improvement` | `si_sdr` minus that of the mixture. Needs the mixture. |
    | `similarity` | ξ, from 0 to 1 (Chen et al., eq. 32). |
    | `psr`, `sir_m` | Linear ratios (Chen et al., eq. 30–31). Need a result with its masks. |
    | `mse`, `rho`, `sdr` | Song et al., eq. 8–10. `sdr` is in dB, and is scale-dependent. |
    | `pearson` | Pearson's correlation, which differs from `rho`. |
    | `bss_sdr`, `bss_sir`, `bss_sar` | BSS Eval's, with 512 taps, in dB, on the first channel. |

    BSS Eval is slow, so it is computed on first access. Its scores are NaN for a silent
    estimate, and for signals shorter than its filters. A silent reference has NaN for every
    metric except `mse`.

    Attributes:
        names: The references' names, or their one-based indices if they are unnamed.
        assignment: For each reference, the index of its estimate; also `scores["assignment"]`.
            It is -1 for a silent reference that no estimate is left for.
        examples: Each example's directory, if the references were a directory of examples.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        assignment: np.ndarray,
        values: dict[str, np.ndarray],
        compute_bss_eval: Callable[[], np.ndarray],
        examples: tuple[str, ...] = (),
    ) -> None:
        self.names, self.assignment, self.examples = names, assignment, examples
        self._values, self._compute_bss_eval = values, compute_bss_eval

    def __getitem__(self, key: str) -> np.ndarray:
        if key == "assignment":
            return self.assignment
        if key in BSS_EVAL_KEYS:
            return self._bss_eval_scores[BSS_EVAL_KEYS.index(key)]
        if key not in self._values:
            raise KeyError(
                f"there is no {key!r} among {', '.join(self)}: si_sdr_improvement needs the "
                "mixture, and psr and sir_m need a result computed with keep_masks=True"
            )
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter((*self._values, *BSS_EVAL_KEYS))

    def __len__(self) -> int:
        return len(self._values) + len(BSS_EVAL_KEYS)

    def __repr__(self) -> str:
        rows = (
            f"  {key}: {np.array2string(row, precision=3)}" for key, row in self._values.items()
        )
        return "\n".join([f"Scores for {', '.join(self.names)}", *rows])

    @cached_property
    def _bss_eval_scores(self) -> np.ndarray:
        """`(3, ..., references)`: the scores of `BSS_EVAL_KEYS`, in dB."""
        return self._compute_bss_eval()


def evaluate(
    references: Any, estimates: Any, *, mixture: Any = None, multichannel: bool = False
) -> Scores:
    """Score estimates against references, in float64.

    Tracks of the same name are paired, unless the name ends in a digit, as `source_1` does. The
    others are paired to maximise the mean SI-SDR.

    Args:
        references: `(..., sources, samples)`, whose leading axes are a batch, a mapping from names
            to tracks, a list of files, a directory of them, or a directory of exported examples.
        estimates: The same, or a result of `separate`. Estimates may outnumber references.
        mixture: The separation's input, as an array or a file. By default it is reconstructed
            from a result of `separate`.
        multichannel: Whether two arrays are `(..., sources, channels, samples)`. An array that is
            scored against named tracks, files or a result is never a batch, and needs no flag.

    Examples:
        >>> import numpy as np, uwsep
        >>> tones = np.sin(np.outer([100, 300], np.arange(8000)) * 2 * np.pi / 8000)
        >>> scores = uwsep.evaluate(tones, tones[::-1] + 0.1 * tones)
        >>> scores.assignment, scores["si_sdr"].round(1)
        (array([1, 0]), array([20., 20.]))
    """
    batch = split_examples(references, estimates, mixture, is_multichannel=multichannel)
    scores = _score_batch(batch) if batch else _score_example(references, estimates, mixture)
    if np.isnan(scores["si_sdr"]).all():
        raise InputError("every reference is silent, so there is nothing to score")
    return scores


def _score_batch(batch: ExampleBatch) -> Scores:
    assignments, value_rows, names, bss_eval_functions = [], [], None, []
    for index, example in enumerate(batch.examples):
        label = batch.names[index] if batch.names else index
        try:
            scores = _score_example(*example)
        except InputError as error:
            raise InputError(f"example {label}: {error}") from error
        if (names := names or scores.names) != scores.names:
            raise InputError(f"example {label} has the sources {scores.names}, not {names}")
        assignments.append(scores.assignment)
        value_rows.append(scores._values)
        # Files are read again on demand, so that a large directory is not held in memory.
        bss_eval_functions.append(
            partial(_read_and_compute_bss_eval, *example)
            if batch.names
            else scores._compute_bss_eval
        )
    shape = (*batch.shape, -1)
    values = {key: np.reshape([row[key] for row in value_rows], shape) for key in value_rows[0]}
    stack_bss_eval = partial(_stack_bss_eval, bss_eval_functions, shape)
    return Scores(scores.names, np.reshape(assignments, shape), values, stack_bss_eval, batch.names)


def _read_and_compute_bss_eval(references: Any, estimates: Any, _mixture: Any) -> np.ndarray:
    return _score_example(references, estimates, None)._compute_bss_eval()


def _stack_bss_eval(
    functions: list[Callable[[], np.ndarray]], shape: tuple[int, ...]
) -> np.ndarray:
    return np.stack([compute() for compute in functions], axis=1).reshape(
        len(BSS_EVAL_KEYS), *shape
    )


def _score_example(references: Any, estimates: Any, mixture: Any) -> Scores:
    reference_set = load_track_set(references, "references")
    estimate_set = load_track_set(estimates, "estimates")
    result = estimates if isinstance(estimates, Separation) else None
    if mixture is None and result is not None and result.residual is not None:
        mixture = estimate_set.audio.sum(axis=0, dtype=float) + result.residual
    mixture_set = None if mixture is None else load_track_set({"mixture": mixture}, "the")
    if reference_set.audio.shape[1] == 1:  # A one-channel reference is at the first channel.
        estimate_set = estimate_set._replace(audio=estimate_set.audio[:, :1])
    _check_comparable(reference_set, estimate_set, mixture_set)

    flat_references = reference_set.audio.reshape(len(reference_set.audio), -1)
    names = reference_set.names or tuple(str(index + 1) for index in range(len(flat_references)))
    products, reference_energies, estimate_energies = _compute_inner_products(
        flat_references, estimate_set.audio.reshape(len(estimate_set.audio), -1)
    )
    _check_finite_energies(reference_energies, reference_set, "references")
    _check_finite_energies(estimate_energies, estimate_set, "estimates")
    is_silent = reference_energies == 0
    if len(estimate_energies) < (active_count := np.count_nonzero(reference_energies)):
        raise InputError(
            f"there are {active_count} references, but only {len(estimate_energies)} estimates"
        )
    norm_products = np.sqrt(reference_energies)[:, None] * np.sqrt(estimate_energies)
    cosines = divide_safely(products, norm_products)
    assignment = _assign_estimates(cosines, is_silent, reference_set, estimate_set)
    assigned_estimates = estimate_set.audio[assignment]
    assigned_estimates[assignment < 0] = 0
    values = compute_metrics(flat_references, assigned_estimates.reshape(flat_references.shape))
    if mixture_set is not None:
        check_finite(mixture_set.audio[0], "the mixture")
        flat_mixture = mixture_set.audio[0, : assigned_estimates.shape[1]].ravel()
        si_sdr = values["si_sdr"]
        mixture_si_sdr = compute_metrics(flat_references, flat_mixture)["si_sdr"]
        improvement_db = np.subtract(
            si_sdr, mixture_si_sdr, out=np.zeros(len(si_sdr)), where=si_sdr != mixture_si_sdr
        )
        values = {"si_sdr": si_sdr, "si_sdr_improvement": improvement_db} | values
    if result is not None and result.masks is not None and result.mask_grid is not None:
        transform, mask_sample_rate = result.mask_grid
        signals = resample_audio(
            reference_set.audio[:, 0].astype(float), result.sample_rate, mask_sample_rate
        )
        # Resampling may round the length down, which would drop the references' last frame.
        spectra = transform.stft(np.pad(signals, [(0, 0), (0, 1)]))[..., : result.masks.shape[-1]]
        values["psr"], values["sir_m"] = compute_mask_metrics(spectra, result.masks[assignment])
    if is_silent.any():
        values |= {key: np.where(is_silent, np.nan, values[key]) for key in values if key != "mse"}
    # BSS Eval is computed lazily, so copy the references in case the caller modifies them.
    pairs = reference_set.audio[:, 0].copy(), assigned_estimates[:, 0]
    return Scores(names, assignment, values, partial(compute_bss_eval, *pairs))


def _check_comparable(references: TrackSet, estimates: TrackSet, mixture: TrackSet | None) -> None:
    sample_rates = references.sample_rates | estimates.sample_rates
    sample_rates |= mixture.sample_rates if mixture else set()
    if len(sample_rates) > 1:
        raise InputError(f"the tracks have different sample rates, {sorted(sample_rates)} Hz")
    _, channel_count, sample_count = references.audio.shape
    track_shape = channel_count, sample_count
    if estimates.audio.shape[1:] != track_shape:
        raise InputError(
            f"each reference has (channels, samples) = {track_shape}, but each estimate "
            f"has {estimates.audio.shape[1:]}"
        )
    if mixture and (
        mixture.audio.shape[1] < channel_count or mixture.audio.shape[2] != sample_count
    ):
        raise InputError(
            f"each reference has (channels, samples) = {track_shape}, but the mixture "
            f"has {mixture.audio.shape[1:]}"
        )


def _compute_inner_products(
    references: np.ndarray, estimates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair's inner product, the references' energies and the estimates' energies.

    Both arguments are `(sources, samples)`. They are converted to float64 one chunk at a time.
    """
    chunk_length = max(_CHUNK_SAMPLES // (len(references) + len(estimates)), 1024)
    products = np.zeros((len(references), len(estimates)))
    reference_energies, estimate_energies = np.zeros(len(references)), np.zeros(len(estimates))
    with np.errstate(all="ignore"):
        for start in range(0, references.shape[1], chunk_length):
            reference_chunk, estimate_chunk = (
                signals[:, start : start + chunk_length].astype(float, copy=False)
                for signals in (references, estimates)
            )
            products += reference_chunk @ estimate_chunk.T
            reference_energies += compute_energy(reference_chunk)
            estimate_energies += compute_energy(estimate_chunk)
    return products, reference_energies, estimate_energies


def _check_finite_energies(energies: np.ndarray, tracks: TrackSet, label: str) -> None:
    if not math.isfinite(sum(energies.tolist())):
        check_finite(tracks.audio.squeeze(1) if tracks.audio.shape[1] == 1 else tracks.audio, label)
        raise InputError(f"the energy of the {label} overflows float64: scale them down")


def _assign_estimates(
    cosines: np.ndarray, is_silent: np.ndarray, references: TrackSet, estimates: TrackSet
) -> np.ndarray:
    """Return the index of each reference's estimate, given `(references, estimates)` cosines."""
    squared_cosines = (cosines**2).clip(_COSINE_EPSILON, 1 - _COSINE_EPSILON)
    pair_scores = np.log(squared_cosines / (1 - squared_cosines))
    for reference_index, name in enumerate(references.names):
        is_unique = estimates.names.count(name) == references.names.count(name) == 1
        if is_unique and not name[-1:].isdigit():
            pair_scores[reference_index, estimates.names.index(name)] = _NAME_MATCH_SCORE
    if is_silent.any():  # A silent reference must not take an estimate that another one needs.
        pair_scores[is_silent] = (
            -2 * _NAME_MATCH_SCORE + (pair_scores[is_silent] > 0) * _NAME_MATCH_SCORE
        )
    assignment = np.full(len(cosines), -1)
    reference_indices, estimate_indices = linear_sum_assignment(pair_scores, maximize=True)
    assignment[reference_indices] = estimate_indices
    return assignment
