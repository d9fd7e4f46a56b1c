import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwsep.simulation.generators.animals import calls, moans, pulses
from uwsep.simulation.generators.blasts import airguns, blasts
from uwsep.simulation.generators.seismic import seismic_survey
from uwsep.simulation.generators.sonar import wavetrains
from uwsep.simulation.generators.voices import voices

SAMPLE_RATE = 8000
NO_REVERBERATION = {"reverberation": 0, "reverberation_db": 0}


def find_peak_frequency(waveform):
    return np.abs(np.fft.rfft(waveform)).argmax() * SAMPLE_RATE / len(waveform)


@given(
    st.sampled_from([calls, moans, voices, pulses, blasts, airguns, wavetrains]),
    st.integers(0, 9999),
    st.sampled_from([2000, 48_000]),
)
def test_event_generator_is_finite_and_nonzero(generator, seed, sample_rate):
    waveform = generator(np.random.default_rng(seed), 4 * sample_rate, sample_rate)
    assert (waveform.shape, np.isfinite(waveform).all(), waveform.any()) == (
        (4 * sample_rate,),
        True,
        True,
    )


def test_seismic_shot_holds_its_level_for_the_plateau_and_then_decays():
    parameters = {"rise": 0.01, "plateau": 6, "decay": 2, "interval": 20, "start": 0.1}
    shots = [seismic_survey(np.random.default_rng(i), 9000, 1000, **parameters) for i in range(20)]
    levels_db = 10 * np.log10(np.square(shots).reshape(20, 9, -1).mean(axis=2))
    relative_levels_db = np.median(levels_db - levels_db[:, 5, None], axis=0)
    assert abs(relative_levels_db[3]) < 2
    assert relative_levels_db[8] < -55


def test_calls_and_pulses_peak_at_specified_frequency():
    rng = np.random.default_rng(0)
    tones = [
        calls(
            rng,
            SAMPLE_RATE,
            SAMPLE_RATE,
            pitch=400,
            harmonics=1,
            sweep=0,
            wobble=0,
            **NO_REVERBERATION,
        )
        for _ in range(9)
    ]
    pulse_trains = [
        pulses(rng, SAMPLE_RATE, SAMPLE_RATE, centre=900, octaves=0.2, **NO_REVERBERATION)
        for _ in range(9)
    ]
    assert np.median([find_peak_frequency(tone) for tone in tones]) == pytest.approx(400, rel=0.1)
    assert np.median([find_peak_frequency(train) for train in pulse_trains]) == pytest.approx(
        900, rel=0.2
    )


def test_voices_periodicity_decreases_with_hoarseness():
    def compute_median(compute_metric, hoarseness):
        parameters = {"formant": 600, "pitch": 150, "duration": 2, "interval": 9, "units": 1}
        parameters |= NO_REVERBERATION | {"animals": 1, "hoarseness": hoarseness}
        waveforms = (
            voices(np.random.default_rng(seed), 2 * SAMPLE_RATE, SAMPLE_RATE, **parameters)
            for seed in range(15)
        )
        return np.median([compute_metric(waveform) for waveform in waveforms])

    def compute_periodicity(waveform):
        start = min(np.abs(waveform).argmax(), len(waveform) - 400)
        segment = waveform[start : start + 400]
        return np.correlate(segment, segment, "full")[399:][35:80].max() / (segment @ segment)

    assert compute_median(find_peak_frequency, 1) == pytest.approx(600, rel=0.25)
    assert (
        compute_median(compute_periodicity, 0) > 0.7 > 0.45 > compute_median(compute_periodicity, 1)
    )


@given(st.integers(0, 999))
def test_voices_spectral_peak_follows_explicit_pitch(seed):
    parameters = NO_REVERBERATION | {
        "pitch": 2000,
        "units": 1,
        "animals": 1,
        "duration": 0.4,
        "hoarseness": 0,
    }
    assert (
        find_peak_frequency(
            voices(np.random.default_rng(seed), SAMPLE_RATE, SAMPLE_RATE, **parameters)
        )
        > 700
    )


def test_moans_differ_from_calls_only_in_defaults():
    parameters = {"pitch": 20, "duration": 1, "interval": 3, "sweep": -0.4, "wobble": 0.01}
    parameters |= NO_REVERBERATION | {"harmonics": 2, "roughness": 0}
    waveforms = (
        generator(np.random.default_rng(0), SAMPLE_RATE, SAMPLE_RATE, **parameters)
        for generator in (calls, moans)
    )
    np.testing.assert_array_equal(*waveforms)
    peak_frequencies_hz = [
        find_peak_frequency(moans(np.random.default_rng(seed), 4 * SAMPLE_RATE, SAMPLE_RATE))
        for seed in range(15)
    ]
    assert 15 < np.median(peak_frequencies_hz) < 45


@given(st.integers(0, 999))
def test_wavetrains_have_specified_band_and_onset(seed):
    parameters = NO_REVERBERATION | {
        "centre": 1000,
        "octaves": 0.5,
        "duration": 1,
        "interval": 30,
        "start": 1,
    }
    waveform = wavetrains(
        np.random.default_rng(seed), 3 * SAMPLE_RATE, SAMPLE_RATE, distortion_db=-60, **parameters
    )
    power = np.abs(np.fft.rfft(waveform)) ** 2
    assert power[3 * 780 : 3 * 1250].sum() > 0.95 * power.sum()
    assert np.flatnonzero(waveform)[0] / SAMPLE_RATE == pytest.approx(1, abs=0.001)


def test_blasts_have_specified_onset_and_decay():
    parameters = {"peak_frequency": 300, "decay": 1, "dispersion": 0, "interval": 20, "start": 1}
    energy = np.cumsum(
        blasts(np.random.default_rng(0), 3 * SAMPLE_RATE, SAMPLE_RATE, **parameters) ** 2
    )
    onset, end = np.searchsorted(energy, np.array([0.005, 0.999]) * energy[-1]) / SAMPLE_RATE
    assert (onset, end) == (pytest.approx(1, abs=0.02), pytest.approx(1.45, abs=0.2))
