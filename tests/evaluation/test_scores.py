import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

import uwsep
from uwsep.audio.writing import write_audio
from uwsep.dsp.transform import Transform
from uwsep.separation.result import MaskGrid

TONES = np.sin(2 * np.pi * np.outer([500, 1500, 3000], np.arange(8000)) / 8000)


def test_metrics_match_theory():
    scores = uwsep.evaluate(
        TONES[0], 0.5 * TONES[0] + 0.05 * TONES[1], mixture=TONES[0] + 2 * TONES[1]
    )
    assert scores["si_sdr"] == pytest.approx(20)
    assert scores["si_sdr_improvement"] == pytest.approx(20 + 20 * np.log10(2))
    assert scores["similarity"] == pytest.approx(1.01**-0.5)
    assert scores["mse"] == pytest.approx(0.2525 / 2)
    assert scores["sdr"] == pytest.approx(-10 * np.log10(0.2525))


def test_scores_are_unaffected_by_later_array_mutation():
    references, estimates = TONES[:2].copy(), TONES[:2] + 0.1 * TONES[2]
    expected = uwsep.evaluate(references, estimates)["bss_sdr"]
    scores = uwsep.evaluate(references, estimates)
    references[:] = estimates[:] = 0
    np.testing.assert_array_equal(scores["bss_sdr"], expected)


def test_rho_and_pearson_match_their_definitions():
    reference, estimate = np.array([1.0, 2, -1, 3]), np.array([2.0, -1, -1, 1])
    scores = uwsep.evaluate(reference, estimate)
    assert scores["rho"] == pytest.approx(4 / 8)
    assert scores["pearson"] == pytest.approx(stats.pearsonr(reference, estimate)[0])


@given(st.permutations(range(3)), st.floats(-9, 9))
def test_scores_are_invariant_to_order_and_gain(order, exponent):
    estimates = TONES + np.c_[[0.1, 0.2, 0.4]] * np.roll(TONES, 1, axis=0)
    scores = uwsep.evaluate(TONES, (estimates[order] * 10**exponent).astype(np.float32))
    np.testing.assert_array_equal(np.array(order)[scores["assignment"]], [0, 1, 2])
    np.testing.assert_allclose(scores["si_sdr"], -20 * np.log10([0.1, 0.2, 0.4]), atol=1e-4)


def test_evaluate_pairs_by_name_unless_names_are_numbered():
    def compute_assignment(first_name, second_name):
        references = {first_name: TONES[0], second_name: TONES[1]}
        return uwsep.evaluate(
            references, {first_name: TONES[1], second_name: TONES[0]}
        ).assignment.tolist()

    assert compute_assignment("ship", "sonar") == [0, 1]
    assert compute_assignment("source_1", "source_2") == [1, 0]


def test_mask_metrics_match_theory():
    transform = Transform(256, 64)
    is_low_band = np.broadcast_to(np.arange(129)[:, None] < 32, transform.stft(TONES[0]).shape)
    masks = np.array([np.where(is_low_band, 0.1, 1.0), np.where(is_low_band, 0.9, 0.0)])
    tracks = transform.istft(transform.stft(TONES[:2].sum(0)), 8000, masks)
    result = uwsep.Separation(
        ("a", "b"), tracks, None, 8000, "", {}, masks, MaskGrid(transform, 8000)
    )
    scores = uwsep.evaluate(TONES[:2], result)
    assert scores["psr"] == pytest.approx([0.81, 1], rel=2e-3)
    assert scores["sir_m"][0] > 1000
    assert scores["sir_m"][1] == pytest.approx(100, rel=0.05)


@pytest.mark.parametrize("gain", [1, 1e-9])
def test_bss_eval_matches_least_squares_definition(gain):
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(2, 3000))
    estimates = sources + np.roll(sources, 3, axis=1) + 0.2 * sources[::-1]
    estimates += rng.normal(0, 0.1, (2, 3000))
    delay_matrices = [linalg.convolution_matrix(source, 512) for source in sources]
    estimate = np.pad(estimates[0], (0, 511))
    target_projection, source_projection = (
        basis @ linalg.lstsq(basis, estimate, lapack_driver="gelsy")[0]
        for basis in (delay_matrices[0], np.hstack(delay_matrices))
    )
    scores = uwsep.evaluate(sources * gain, estimates[::-1] * gain)
    for key, signal, error in [
        ("bss_sdr", target_projection, estimate - target_projection),
        ("bss_sir", target_projection, source_projection - target_projection),
        ("bss_sar", source_projection, estimate - source_projection),
    ]:
        assert scores[key][0] == pytest.approx(
            10 * np.log10(signal @ signal / (error @ error)), abs=0.01
        )


def test_silent_estimate_has_worst_scores():
    scores = uwsep.evaluate(TONES[:2], [TONES[0], 0 * TONES[0]])
    assert (scores["si_sdr"][1], scores["similarity"][1], scores["sdr"][1]) == (-np.inf, 0, 0)
    assert scores["bss_sdr"][0] > 60


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 99))
def test_leading_axes_are_independent_examples(batch_shape, seed):
    rng = np.random.default_rng(seed)
    references = rng.normal(size=(*batch_shape, 2, 500))
    order = rng.permuted(np.broadcast_to([0, 1], (*batch_shape, 2)), axis=-1)
    estimates = references + 0.01 * rng.normal(size=references.shape)
    estimates = np.take_along_axis(estimates, order[..., None], axis=-2)
    scores = uwsep.evaluate(references, estimates, mixture=references.sum(axis=-2))
    np.testing.assert_array_equal(scores.assignment, order)
    np.testing.assert_allclose(scores["si_sdr"], np.full(order.shape, 40), atol=2)
    np.testing.assert_allclose(scores["si_sdr_improvement"], 40, atol=2.5)
    assert scores["bss_sdr"].shape == order.shape


def test_multichannel_tracks_are_paired_jointly():
    images = TONES[:2, None] * np.c_[[1, 0.5]]
    estimates = images[::-1] + 0.1 * images
    for scores in (
        uwsep.evaluate(images, estimates, multichannel=True),
        uwsep.evaluate(dict(zip("ab", images, strict=True)), estimates),
        uwsep.evaluate(dict(zip("ab", TONES[:2], strict=True)), estimates),
    ):
        assert scores.assignment.tolist() == [1, 0]
        assert scores["si_sdr"] == pytest.approx([20, 20])


@pytest.mark.parametrize("estimate_count", [2, 3])
def test_silent_reference_does_not_affect_other_scores(estimate_count):
    estimates = (TONES + 0.1 * TONES[[1, 0, 0]])[:estimate_count]
    scores = uwsep.evaluate([0 * TONES[0], *TONES[:2]], estimates, mixture=TONES.sum(axis=0))
    expected = uwsep.evaluate(TONES[:2], estimates, mixture=TONES.sum(axis=0))
    assert scores.assignment.tolist() == [2 if estimate_count == 3 else -1, 0, 1]
    for key in ("si_sdr", "si_sdr_improvement", "similarity", "bss_sdr"):
        np.testing.assert_allclose(scores[key], [np.nan, *expected[key]], rtol=1e-4)


def test_evaluate_accepts_files_and_directories(tmp_path):
    estimates = TONES[:2] + 0.1 * TONES[2]
    for name, track in {
        "references/a": TONES[0],
        "references/b": TONES[1],
        "estimates/residual": TONES[0],
        "estimates/mixture": TONES[:2],
    }.items():
        write_audio(tmp_path / f"{name}.wav", track, 8000)
    for source_number, track in zip((2, 1), estimates, strict=True):
        write_audio(tmp_path / f"estimates/source_{source_number}.wav", track, 8000)
    scores = uwsep.evaluate(tmp_path / "references", tmp_path / "estimates")
    assert (scores.names, scores.assignment.tolist()) == (("a", "b"), [1, 0])
    assert scores["si_sdr"] == pytest.approx([20, 20])
    write_audio(tmp_path / "16_khz.wav", TONES[0], 16_000)
    with pytest.raises(uwsep.InputError, match="different sample rates"):
        uwsep.evaluate(tmp_path / "16_khz.wav", tmp_path / "estimates")


@pytest.mark.parametrize(
    ("references", "estimates", "expected_message"),
    [
        (TONES, TONES[:2], "only 2 estimates"),
        (TONES, TONES[:, 1:], "7999"),
        (TONES.T, TONES.T, "time last"),
        (TONES, TONES * np.nan, "estimates contains NaN"),
        (TONES * 0, TONES, "every reference is silent"),
        (np.ones((4, 2, 9)), np.ones((3, 2, 9)), "batch axes must match"),
        ([], [], "no samples"),
    ],
)
def test_evaluate_raises_on_invalid_input(references, estimates, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.evaluate(references, estimates)
