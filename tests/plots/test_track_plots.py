import numpy as np
import pytest

import uwsep
from uwsep.plots.spectrograms import SpectrogramAccumulator


def test_spectrogram_of_four_hours_shows_tone_position_and_noise_level():
    sample_rate, samples_per_hour = 200, 3600 * 200
    accumulator = SpectrogramAccumulator(["input"], 4 * samples_per_hour, sample_rate)
    tone = np.sin(np.pi / 2 * np.arange(samples_per_hour))
    for hour in range(4):
        noise = np.random.default_rng(hour).normal(0, 0.1, (1, samples_per_hour))
        accumulator.add_samples(noise + (hour == 2) * tone, is_last=hour == 3)
    [axis, _] = accumulator.create_figure().axes
    image, corners = axis.collections[0].get_array(), axis.collections[0].get_coordinates()
    time_h, frequency_hz = corners[np.unravel_index(image.argmax(), image.shape)]
    assert (int(time_h), axis.get_xlabel()) == (2, "Time (h)")
    assert frequency_hz == pytest.approx(50, rel=0.05)
    assert np.median(image[:, :400]) == pytest.approx(10 * np.log10(0.01 / 100), abs=0.3)


def test_notebook_html_has_one_image_and_one_player_per_track():
    sources = np.random.default_rng(0).normal(size=(2, 2000))
    html = uwsep.Separation(("<b>", "b"), sources, sources[0], 2000, "spatial")._repr_html_()
    assert (html.count("<img"), html.count("<audio"), html.count("<b>")) == (1, 3, 0)
