import numpy as np
import pytest
import torch

import uwsep

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_training_converges_and_resumes_on_gpu(
    precision, recipe, recordings_directory, generate_sources, tmp_path
):
    recipe["machine"]["precision"] = precision
    for steps in (20, 150):
        model = uwsep.train(recipe, tmp_path, data=recordings_directory, steps=steps, device="cuda")
    sources = generate_sources(8000)
    for device in ("cuda", "cpu"):
        result = uwsep.separate(sources.sum(0), 4000, model=model, n_sources=3, device=device)
        assert uwsep.evaluate(sources, result)["similarity"].min() > 0.9


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_stems_fine_tuning_converges_on_gpu(precision, recordings_directory, tmp_path):
    recipe = {"task": "stems", "start_from": "stems", "data": {"validation_examples": 6}}
    recipe["training"] = {"optimiser": "muon", "steps": 60, "validations": 1}
    recipe["machine"] = {"precision": precision, "workers": 2}
    model = uwsep.train(recipe, tmp_path, data=recordings_directory, device="cuda")
    assert uwsep.load_model(model).provenance["validation"]["si_sdr_improvement"] > 15


def test_cudnn_lstm_follows_bfloat16_autocast():
    """Earlier PyTorch releases used float16, whose gradients underflow without a loss scale."""
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs bfloat16")
    with torch.autocast("cuda", torch.bfloat16):
        states, _ = torch.nn.LSTM(8, 8).cuda()(torch.ones(4, 2, 8, device="cuda"))
    assert states.dtype == torch.bfloat16


def test_shipped_model_on_gpu_matches_cpu(generate_sources):
    audio = generate_sources(40_000).sum(0)
    actual, expected = (
        uwsep.separate(audio, 4000, device=device).sources for device in ("cuda", "cpu")
    )
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
