"""Every public function accepts tensors that NumPy cannot view, and treats them as arrays."""

import numpy as np
import pytest
import soundfile
import torch

import uwsep
from uwsep.support.checks import convert_to_array

SAMPLE_RATE = 8000
NOISE = np.random.default_rng(0).laplace(0, 0.1, (3, 4000))
POSITIONS = [[0, 0], [0.5, 0], [0, 0.5]]
PROFILE = [[0, 1e-5], [1, 2e-5]]
WATER = uwsep.BubblyWater()
TENSOR_KINDS = {
    "gradient": lambda tensor: tensor.requires_grad_(),
    "bfloat16": lambda tensor: tensor.bfloat16(),
}


def separate_sources(*arguments, **options):
    return uwsep.separate(*arguments, SAMPLE_RATE, **options).sources


def separate_file(convert, directory):
    soundfile.write(path := directory / "input.wav", NOISE.T, SAMPLE_RATE)
    options = {"method": "beamform", "n_sources": 1, "levels": True, "show_progress": False}
    options |= {"positions": convert(POSITIONS), "full_scale_db": convert([170, 171, 172])}
    [output_directory] = uwsep.separate_files(path, directory / "out", **options).separated.values()
    return np.genfromtxt(output_directory / "levels.csv", delimiter=",", skip_header=1, usecols=7)


CALLS = {
    "separate": lambda convert: separate_sources(convert(NOISE[0])),
    "separate_rows": lambda convert: separate_sources(
        [convert(row) for row in NOISE], method="fastica", n_sources=2
    ),
    "separate_positions": lambda convert: separate_sources(
        NOISE, method="beamform", n_sources=1, positions=convert(POSITIONS)
    ),
    "separate_distances": lambda convert: separate_sources(
        NOISE[:2, :600], water=WATER, distances=convert([10, 12]), full_scale_db=convert([130])
    ),
    "evaluate": lambda convert: uwsep.evaluate(convert(NOISE), convert(NOISE + NOISE**2))["si_sdr"],
    "evaluate_mapping": lambda convert: uwsep.evaluate(
        {"a": convert(NOISE[0])}, {"a": convert(NOISE.sum(0))}, mixture=convert(NOISE[1])
    )["si_sdr"],
    "stft": lambda convert: uwsep.stft(convert(NOISE), 64, window=convert(np.hanning(64))),
    "istft": lambda convert: uwsep.istft(
        uwsep.stft(NOISE[0], 64), masks=convert(abs(uwsep.stft(NOISE, 64)))
    ),
    "k_means": lambda convert: uwsep.k_means(convert(NOISE.T), 2, random_state=0)[0],
    "propagate": lambda convert: uwsep.propagate(convert(NOISE[0, :500]), SAMPLE_RATE, 5, WATER),
    "back_propagate": lambda convert: uwsep.back_propagate(
        convert(NOISE[0, :500]), SAMPLE_RATE, 5, WATER
    ),
    "wavenumber": lambda convert: WATER.excess_wavenumber(convert([100, 200])),
    "propagate_profile": lambda convert: uwsep.propagate(
        NOISE[0, :100], SAMPLE_RATE, 1, profile=convert(PROFILE)
    ),
    "propagate_distances": lambda convert: uwsep.propagate(
        NOISE[:2, :500], SAMPLE_RATE, convert([4, 5])
    ),
    "context_samples": lambda convert: uwsep.context_samples(
        SAMPLE_RATE, 1, profile=convert(PROFILE)
    ),
    "pressure_field": lambda convert: (
        uwsep.pressure_field(convert(NOISE[0, :100]), SAMPLE_RATE, 1, points=3).pressure
    ),
    "k_means_options": lambda convert: uwsep.k_means(
        NOISE.T, 2, init=convert(NOISE.T[:2]), sample_weight=convert(abs(NOISE[0]))
    )[0],
    "spatial_features": lambda convert: uwsep.spatial_features(
        convert_spectrum(convert), SAMPLE_RATE, 0.1
    ),
    "istft_spectrum": lambda convert: uwsep.istft(convert_spectrum(convert)),
}


def convert_spectrum(convert):
    spectrum = uwsep.stft(NOISE, 64)
    real, imaginary = convert(spectrum.real), convert(spectrum.imag)
    if isinstance(real, torch.Tensor):
        return torch.complex(real.float(), imaginary.float()).conj()
    return real - 1j * imaginary


def create_converters(kind):
    """Return a function that makes a tensor, and one that makes an array of the same values."""

    def convert_to_tensor(values):
        return TENSOR_KINDS[kind](torch.tensor(np.array(values, np.float32)))

    return convert_to_tensor, lambda values: convert_to_tensor(values).detach().float().numpy()


@pytest.mark.parametrize("kind", TENSOR_KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_public_function_treats_tensor_as_array(name, kind):
    actual, expected = (convert_to_array(CALLS[name](x)) for x in create_converters(kind))
    np.testing.assert_allclose(actual, expected, atol=0.01 * abs(expected).max())


def test_separate_files_treats_tensor_as_array(tmp_path_factory):
    actual, expected = (
        separate_file(convert, tmp_path_factory.mktemp("batch"))
        for convert in create_converters("bfloat16")
    )
    np.testing.assert_array_equal(actual, expected)
