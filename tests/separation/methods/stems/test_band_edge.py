import numpy as np

from uwsep.models.stems.cells import FrequencyCells
from uwsep.separation.methods.stems.band_edge import flatten_band_edge

CELLS = FrequencyCells(256, 6144, 48_000)


def test_flatten_band_edge_restores_roll_off_and_removes_only_boundary_leakage():
    last_cell = CELLS.cell_of_bin[1024]  # 8 kHz
    native = np.ones((40, 256)) * (np.arange(256) <= last_cell)
    native[20, last_cell + 9] = 5  # an out-of-band ping, mixed in from another recording
    upsampled = native.copy()
    upsampled[:, last_cell - 2 : last_cell + 1] *= [0.5, 0.1, 1e-3]
    upsampled[[0, 1, -2, -1], last_cell + 1 :] = 0.01
    flatten_band_edge(upsampled, CELLS)
    np.testing.assert_allclose(upsampled, native)


def test_flatten_band_edge_is_invariant_to_upsampling_with_early_roll_off():
    last_cell = CELLS.cell_of_bin[2048]  # 16 kHz
    roll_off = 10.0 ** -np.clip((np.arange(256) - 170) / 4, 0, 12)
    upsampled = np.tile(roll_off, (40, 1))
    upsampled[[0, 1, -2, -1]] += 1e-3
    native = upsampled * (np.arange(256) <= last_cell)
    flatten_band_edge(native, CELLS)
    flatten_band_edge(upsampled, CELLS)
    np.testing.assert_allclose(upsampled, native, atol=1e-11)
    assert native[0, 100] == 1 + 1e-3
