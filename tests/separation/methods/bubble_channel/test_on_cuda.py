import numpy as np
import pytest
import torch

import uwsep
from uwsep.evaluation.metrics import compute_sdr

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("propagation_function", [uwsep.propagate, uwsep.back_propagate])
def test_spectral_solver_on_cuda_matches_cpu(propagation_function, bubbly_scene):
    actual, expected = (
        propagation_function(bubbly_scene[1], 4000, [800, 1000], device=device)
        for device in ("cuda", "cpu")
    )
    assert compute_sdr(expected, actual).min() > 55


def test_propagate_gradient_on_cuda_matches_cpu(bubbly_scene):
    def compute_gradient(device):
        transmitted = torch.tensor(bubbly_scene[0][:, :500], device=device, requires_grad=True)
        received = uwsep.propagate(transmitted, 4000, 1000)
        assert received.device == transmitted.device
        received.square().sum().backward()
        return transmitted.grad.cpu().numpy()

    assert compute_sdr(compute_gradient("cpu"), compute_gradient("cuda")).min() > 60


@pytest.mark.parametrize("full_scale_db", [120, None])
def test_post_nonlinear_on_cuda_matches_cpu(full_scale_db, bubbly_scene):
    options = {"water": uwsep.BubblyWater(), "distances": [8000, 10_000]}
    options["full_scale_db"] = full_scale_db
    actual, expected = (
        uwsep.separate(bubbly_scene[1], 4000, device=device, **options)
        for device in ("cuda", "cpu")
    )
    assert compute_sdr(expected.sources, actual.sources).min() > 35


@pytest.mark.parametrize(
    ("task", "network"),
    [("physics", {"taps": 21}), ("least-squares", {"taps": 21})]
    + [
        ("end-to-end", {"kind": kind, "width": 16, "blocks": 1, "heads": 2})
        for kind in ("rann", "rnn", "transformer", "u-net")
    ],
)
def test_model_trained_on_cuda_gives_equal_results_on_both_devices(
    task, network, dataset_directory, bubbly_scene, tmp_path
):
    recipe = {"task": task, "network": network, "training": {"validations": 1}}
    recipe["machine"] = {"workers": 0}
    model = uwsep.train(
        recipe, tmp_path, data=dataset_directory, device="cuda", steps=3, show_progress=False
    )
    actual, expected = (
        uwsep.separate(bubbly_scene[1], 4000, model=model, full_scale_db=120, device=device).sources
        for device in ("cuda", "cpu")
    )
    assert compute_sdr(expected, actual).min() > 40
    assert np.isfinite(uwsep.evaluate_model(model, dataset_directory, device="cuda").mean("sdr"))
