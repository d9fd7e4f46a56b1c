import json

import numpy as np
import pytest
import soundfile
from scipy import signal

import uwsep
from uwsep.doa.positions import read_positions
from uwsep.plots.bearings import plot_bearings

pytestmark = pytest.mark.filterwarnings("error")
CUBE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [1, 1, 0]], float)


def create_line_array(channel_count, spacing_m):
    return np.outer(np.arange(channel_count), [0, spacing_m, 0])


def assert_bearings_close(actual, expected, tolerance_deg):
    np.testing.assert_allclose((np.asarray(actual) - expected + 180) % 360, 180, atol=tolerance_deg)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize(
    ("positions", "sample_rate", "duration_s"),
    [
        (CUBE[:4], 8000, 4),
        (0.04 * CUBE[:4], 576_000, 0.25),
        (CUBE[:4], 2000, 8),
        (30 * CUBE, 2000, 20),
        (2 * CUBE[:4], 96_000, 1),
        (create_line_array(2, 0.5), 8000, 4),
        (create_line_array(8, 0.4), 8000, 3),
        (create_line_array(64, 0.1), 4000, 3),
    ],
)
def test_beamform_estimates_sources_delays_and_bearings(
    create_scene, positions, sample_rate, duration_s, blind
):
    scene = (
        create_scene(positions, sample_rate, duration_s).add_source(50, 5000).add_source(120, 5000)
    )
    result = scene.run_beamform(blind=blind)
    sdr_db, track_indices = scene.match_tracks(result)
    assert sdr_db.min() > (9 if len(positions) == 2 else 12)
    np.testing.assert_allclose(
        result.details["delays"][track_indices[1]],
        scene.last_source_delays_s,
        atol=0.04 * np.ptp(scene.last_source_delays_s),
    )
    if blind:
        assert result.bearings is None
    else:
        assert_bearings_close(result.bearings[track_indices], [50, 120], 2.5)


def test_beamform_separates_more_sources_than_channels(create_scene):
    scene = create_scene(CUBE[:3], duration_s=6)
    for phase_rad, bearing_deg in enumerate((0, 80, 170, 260)):
        scene.add_source(bearing_deg, envelope=np.sin(2 * scene.times_s + phase_rad) ** 4)
    result = scene.run_beamform()
    sdr_db, track_indices = scene.match_tracks(result)
    assert sdr_db.min() > 7
    assert_bearings_close(result.bearings[track_indices], [0, 80, 170, 260], 2)


def test_beamform_locates_near_field_source(create_scene):
    scene = create_scene(2 * CUBE).add_source(200).add_source(70, distance_m=2)
    result = scene.run_beamform()
    sdr_db, track_indices = scene.match_tracks(result)
    assert sdr_db.min() > 12
    assert_bearings_close(result.bearings[track_indices], [200, 70], 2)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("source_count", [1, 2, 3])
def test_beamform_estimates_source_count(create_scene, source_count, blind):
    scene = create_scene(duration_s=9, seed=source_count)
    for bearing_deg in (20, 130, 275)[:source_count]:
        scene.add_source(bearing_deg)
    assert len(scene.run_beamform(blind=blind, n_sources=None, n_iter=1)) == source_count


@pytest.mark.parametrize("blind", [False, True])
def test_beamform_tracks_moving_source_without_block_discontinuities(create_scene, blind):
    scene = create_scene(sample_rate=4000, duration_s=30)
    scene.add_source(-45 + 3 * scene.times_s).add_source(160)
    result = scene.run_beamform(blind=blind)
    _, (moving_index, _) = scene.match_tracks(result)
    error_power = (
        ((result[moving_index] - scene.images[0][0]) ** 2).reshape(-1, 500).mean(axis=1)[2:-2]
    )
    assert error_power.max() < 0.1
    assert (error_power[2:-2] < 3 * (error_power[:-4] + error_power[4:]) / 2).all()
    if not blind:
        bearing_track = result.details["bearing_track"]
        assert_bearings_close(
            bearing_track["bearings"][moving_index], -45 + 3 * np.array(bearing_track["times"]), 3
        )


def test_beamform_preserves_track_identity_after_crossing(create_scene):
    scene = create_scene(sample_rate=4000, duration_s=60)
    scene.add_source(2 * scene.times_s).add_source(120 - 2 * scene.times_s)
    result = scene.run_beamform()
    bearings_deg = np.array(result.details["bearing_track"]["bearings"], float)[
        scene.match_tracks(result)[1]
    ]
    assert_bearings_close(bearings_deg[:, [5, -6]], [[5.5, 114.5], [114.5, 5.5]], 4)


@pytest.mark.parametrize("blind", [False, True])
def test_beamform_detects_short_call_in_long_recording(create_scene, blind):
    scene = create_scene(sample_rate=2000, duration_s=150).add_source(300)
    scene.add_source(
        45, band=(0.3, 0.5), envelope=2 * np.exp(-(((scene.times_s - 101) / 0.25) ** 2))
    )
    result = scene.run_beamform(blind=blind, n_sources=None)
    assert len(result) == 2
    assert scene.match_tracks(result)[0].min() > 8


@pytest.mark.parametrize(("dead_channel", "noise_std"), [(2, 0), (0, 0), (3, 1)])
def test_beamform_excludes_dead_channel(create_scene, dead_channel, noise_std):
    scene = create_scene(CUBE).add_source(50).add_source(200)
    audio = scene.generate_mixture()
    audio[dead_channel] = noise_std * scene.rng.normal(size=audio.shape[1])
    with pytest.warns(UserWarning, match=f"dead channel {dead_channel}"):
        result = scene.run_beamform(audio)
    sdr_db, track_indices = scene.match_tracks(result, result.details["reference_channel"])
    assert result.details["reference_channel"] == (1 if dead_channel == 0 else 0)
    assert sdr_db.min() > 12
    assert_bearings_close(result.bearings[track_indices], [50, 200], 1.5)
    assert result.details["delays"][0][dead_channel] is None


def test_beamform_tolerates_unequal_channel_gains(create_scene):
    scene = create_scene().add_source(50).add_source(200)
    result = scene.run_beamform(scene.generate_mixture() * np.float32([[1], [8], [0.2], [1.5]]))
    assert scene.match_tracks(result)[0].min() > 12


def test_beamform_detects_weak_source_with_loud_source_at_broadside(create_scene):
    scene = create_scene(create_line_array(2, 3), sample_rate=16_000).add_source(90)
    scene.add_source(30, band=(0.05, 0.2), envelope=np.sin(1.5 * scene.times_s) ** 8)
    result = scene.run_beamform(blind=True, n_sources=None)
    assert len(result) == 2
    assert scene.match_tracks(result)[0].min() > 10


def test_beamform_counts_sources_that_overlap_in_every_bin():
    bearings_rad, frequencies_hz = np.radians([60, 200]), np.fft.rfftfreq(32_000, 1 / 8000)
    advances_s = CUBE[:4, :2] @ [np.sin(bearings_rad), np.cos(bearings_rad)] / 1500
    noise_spectra = np.fft.rfft(np.random.default_rng(1).normal(size=(2, 32_000)))
    audio = np.fft.irfft(
        (noise_spectra * np.exp(2j * np.pi * advances_s[..., None] * frequencies_hz)).sum(axis=1)
    )
    assert_bearings_close(
        sorted(uwsep.separate(audio, 8000, positions=CUBE[:4]).bearings), [60, 200], 2
    )


def test_beamform_gives_no_bearings_for_vertical_line_array(create_scene):
    result = create_scene(create_line_array(4, 0.5)[:, [0, 2, 1]]).add_source(50).run_beamform()
    assert np.isnan(result.bearings).all()


def test_beamform_raises_on_invalid_positions(create_scene):
    audio = create_scene(CUBE).add_source(50).add_source(200).generate_mixture()
    for positions, expected_message in [
        (CUBE[:5], "has 6 channels"),
        (CUBE.T, "transpose"),
        (CUBE * 1e-3, "too small"),
        (CUBE * 0, "too small"),
        (CUBE * 1e4, "above the limit"),
        (CUBE * np.nan, "NaN"),
    ]:
        with pytest.raises(uwsep.InputError, match=expected_message):
            uwsep.separate(audio, 8000, positions=positions)


@pytest.mark.parametrize(
    ("positions", "scale"),
    [
        *((CUBE[:4], scale) for scale in (1 / 0.3048, 1 / 0.0254, 100, 0.5, 0.1)),
        (CUBE, 1 / 0.3048),
        (CUBE[[0, 1, 2, 5]], 100),
        (create_line_array(4, 0.5), 100),
        (create_line_array(4, 0.5), 0.3048),
    ],
)
def test_beamform_rejects_positions_in_wrong_unit(create_scene, positions, scale):
    audio = create_scene(positions).add_source(60).add_source(200).generate_mixture()
    with pytest.raises(uwsep.InputError, match="times as long as the positions imply"):
        uwsep.separate(audio, 8000, positions=positions * scale)


def test_beamform_rejects_wrong_order_and_unsynchronised_channel(create_scene):
    audio = create_scene(CUBE).add_source(50).add_source(200).generate_mixture()
    with pytest.raises(uwsep.InputError, match="in channel order"):
        uwsep.separate(audio, 8000, positions=CUBE[[4, 1, 2, 3, 0, 5]])
    audio[1] = np.roll(audio[1], 2400)
    with pytest.raises(uwsep.InputError, match="sampled synchronously"):
        uwsep.separate(audio, 8000, positions=CUBE)


@pytest.mark.parametrize(
    ("positions", "bearing_deg", "distance_m"),
    [(2 * CUBE[:4], 60, 0.6), (2 * CUBE, 60, 0.4), (create_line_array(4, 0.5), 90, 5000)],
)
def test_beamform_accepts_short_delays_of_inner_or_broadside_source(
    create_scene, positions, bearing_deg, distance_m
):
    result = create_scene(positions).add_source(bearing_deg, distance_m).run_beamform(n_iter=1)
    assert_bearings_close(result.bearings, [bearing_deg], 3)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize(("scale", "duration_s"), [(70, 1), (70, 0.4), (500, 4)])
def test_beamform_measures_wide_array_in_short_clip(create_scene, scale, duration_s, blind):
    scene = create_scene(scale * CUBE, 4000, 6).add_source(57, distance_m=1e5)
    audio = scene.generate_mixture(0.3)[:, : round(4000 * duration_s)]
    result = scene.run_beamform(audio, blind, method="auto", n_iter=1)
    np.testing.assert_allclose(result.details["delays"][0], scene.last_source_delays_s, atol=1e-4)
    if not blind:
        assert_bearings_close(result.bearings, [57], 1)


def test_array_methods_reject_frames_shorter_than_delays(create_scene):
    scene = create_scene(70 * CUBE, 4000, 1).add_source(57, distance_m=1e5)
    audio = scene.generate_mixture()
    with pytest.raises(uwsep.InputError, match=r"is 0\.2 s long"):
        scene.run_beamform(audio[:, :800])
    with pytest.raises(uwsep.InputError, match="n_fft is 256"):
        scene.run_beamform(audio, n_fft=256)
    with pytest.raises(uwsep.InputError, match="'spatial' searched up to"):
        scene.run_beamform(audio, blind=True, method="spatial")


def test_beamform_gives_no_bearing_for_absent_source(create_scene):
    scene = create_scene().add_source(60)
    with pytest.warns(UserWarning, match="1 of 3 sources"):
        result = scene.run_beamform(scene.generate_mixture(0.5), n_sources=3, n_iter=1)
    np.testing.assert_allclose(result.bearings, [60, np.nan, np.nan], atol=1)


def test_beamform_warns_on_unresolved_sources(create_scene):
    scene = (
        create_scene(0.02 * CUBE[:4])
        .add_source(50, band=(0.005, 0.01))
        .add_source(80, band=(0.005, 0.01))
    )
    with pytest.warns(UserWarning, match="array this small"):
        scene.run_beamform()


def test_beamform_details_are_serialisable_and_plottable(create_scene):
    result = create_scene().add_source(52).add_source(200).run_beamform()
    details = json.loads(json.dumps(result.details, allow_nan=False))
    axes = plot_bearings(details, result.names).axes[0]
    peak_indices = axes.images[0].get_array().mean(axis=1).argsort()[-2:]
    assert sorted(4 * peak_indices) == [52, 200]
    assert [curve.get_label() for curve in axes.lines] == list(result.names)


def test_beamform_delays_match_cross_correlation_on_field_recording(field_data):
    files = sorted((field_data / "array").glob("*.flac"))
    result = uwsep.separate(files, positions=field_data / "array" / "hydrophones.csv")
    positions_ft = read_positions(field_data / "array" / "hydrophones.csv") / 0.3048
    with pytest.raises(uwsep.InputError, match="times as long"):
        uwsep.separate(files, positions=positions_ft)
    delay_track, sample_rate = result.details["delay_track"], result.sample_rate
    bandpass = signal.butter(4, [100, 1000], "bandpass", fs=sample_rate, output="sos")
    for time_s in (1.39, 1.79, 2.39, 11.45, 11.66, 12.98, 13.48):
        calls = [
            soundfile.read(file, 3840, int((time_s - 0.06) * sample_rate))[0] for file in files
        ]
        calls = signal.sosfiltfilt(bandpass, calls)
        lags = [signal.correlate(call, calls[0]).argmax() - 3839 for call in calls]
        actual_delays_s = delay_track["delays"][0][
            abs(np.array(delay_track["times"]) - time_s).argmin()
        ]
        np.testing.assert_allclose(actual_delays_s, np.array(lags) / sample_rate, atol=2e-4)
