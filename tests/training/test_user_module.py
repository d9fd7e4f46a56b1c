import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import uwsep
from uwsep.training.losses import compute_matched_si_sdr


class FilterBank(nn.Module):
    def __init__(self, source_count=3, dropout=0.0, delay=0):
        super().__init__()
        torch.manual_seed(0)
        self.filters = nn.Conv1d(1, source_count, 33, padding="same", bias=False)
        self.dropout, self.delay = nn.Dropout(dropout), delay

    def forward(self, mixture):
        return self.filters(self.dropout(mixture)).roll(self.delay, -1)


def create_recipe(**training):
    return {
        "task": "module",
        "data": {"seconds": 0.1, "validation_mixtures": 4},
        "training": {"learning_rate": 0.02, "batch_size": 4, "validations": 1} | training,
        "machine": {"workers": 0, "threads": 1},
    }


@pytest.fixture(scope="module")
def trained_run(recordings_directory, tmp_path_factory):
    module, directory = FilterBank(), tmp_path_factory.mktemp("module")
    uwsep.train(create_recipe(), directory, module=module, data=recordings_directory, steps=150)
    return module, directory


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 7), st.integers(0, 1000), st.sampled_from([1e-6, 1, 1e6]))
def test_matched_si_sdr_equals_definition(source_count, seed, scale):
    rng = np.random.default_rng(seed)
    sources = scale * rng.normal(size=(2, source_count, 64))
    estimates = rng.normal(size=(2, source_count, source_count)) @ sources
    estimates += 0.3 * scale * rng.normal(size=sources.shape)
    actual = compute_matched_si_sdr(torch.tensor(estimates), torch.tensor(sources))
    for scores_db, references, tracks in zip(actual, sources, estimates, strict=True):
        gains = references @ tracks.T / np.square(references).sum(1, keepdims=True)
        targets = gains[..., None] * references[:, None]
        matrix_db = 10 * np.log10(np.square(targets).sum(2) / np.square(tracks - targets).sum(2))
        permutations = list(itertools.permutations(range(source_count)))
        expected_db = matrix_db[np.arange(source_count), permutations].sum(1).max()
        assert scores_db.sum().item() == pytest.approx(expected_db, abs=0.05)


def test_silent_source_has_zero_score_and_finite_gradient():
    sources = torch.eye(2, 8)[None] * torch.tensor([[1.0], [0.0]])
    estimates = (sources.flip(1) + torch.tensor([[0.0], [0.1]])).requires_grad_()
    scores_db = compute_matched_si_sdr(estimates, sources)
    scores_db.sum().backward()
    assert scores_db[0].tolist() == pytest.approx([10 * np.log10(1.21 / 0.07), 0], abs=1e-3)
    assert estimates.grad.isfinite().all()


def test_module_learns_to_separate_recordings(trained_run, generate_sources):
    module, directory = trained_run
    sources = generate_sources(4000)
    estimates = module(torch.from_numpy(sources.sum(0))[None, None])[0].numpy(force=True)
    assert uwsep.evaluate(sources, estimates)["si_sdr"].min() > 15
    assert (module.sample_rate, module.training) == (4000, False)
    assert "validation_si_sdr_improvement" in (directory / "log.csv").read_text("utf-8")


def test_load_model_and_finished_run_restore_weights(trained_run, recordings_directory):
    expected, directory = trained_run
    loaded, rerun = uwsep.load_model(directory, module=FilterBank()), FilterBank()
    uwsep.train(create_recipe(), directory, module=rerun, data=recordings_directory, steps=150)
    for module in (loaded, rerun):
        assert torch.equal(module.filters.weight, expected.filters.weight)
        assert module.sample_rate == 4000


@pytest.mark.parametrize("options", [{"source_count": 2}, {"delay": 1}, {"dropout": 0.5}])
def test_finished_run_rejects_changed_module(trained_run, recordings_directory, options):
    module = FilterBank(**options)
    with pytest.raises(uwsep.InputError, match=r"another (module|recipe)"):
        uwsep.train(
            create_recipe(), trained_run[1], module=module, data=recordings_directory, steps=150
        )
    assert torch.equal(module.filters.weight, FilterBank(**options).filters.weight)


def test_load_model_requires_matching_module(trained_run):
    with pytest.raises(uwsep.InputError, match="module=YourModule"):
        uwsep.load_model(trained_run[1])
    with pytest.raises(uwsep.InputError, match=r"\(3, 1, 33\) there, but \(2, 1, 33\) here"):
        uwsep.load_model(trained_run[1], module=FilterBank(2))


def test_resume_matches_uninterrupted_run(recordings_directory, tmp_path):
    recipe, modules = create_recipe(warm_up=0, decay=0, average=0.5), {}
    for name, steps in (("uninterrupted", 6), ("resumed", 3), ("resumed", 6)):
        modules[name] = module = FilterBank(dropout=0.1)
        uwsep.train(recipe, tmp_path / name, module=module, data=recordings_directory, steps=steps)
    assert torch.equal(*(module.filters.weight for module in modules.values()))


def test_module_with_tied_weights_and_buffers_trains_on_dataset(tmp_path):
    uwsep.simulate("bubbly-lines", tmp_path / "data", count=10, show_progress=False)
    layer = nn.Conv1d(2, 2, 1)
    module = nn.Sequential(nn.BatchNorm1d(2), layer, layer)
    module.register_buffer("attention_mask", torch.tensor([0, -torch.inf]))
    initial_weight = layer.weight.detach().clone()
    uwsep.train(module, tmp_path / "run", data=tmp_path / "data", steps=2)
    assert not torch.equal(layer.weight, initial_weight)
    with pytest.raises(uwsep.InputError, match=r"returns 3 sources, but .* has 2"):
        uwsep.train(nn.Conv1d(2, 3, 1), tmp_path / "other", data=tmp_path / "data", steps=1)


@pytest.mark.parametrize(
    ("module", "expected_message"),
    [
        (FilterBank, "instance of torch.nn.Module"),
        (nn.Identity(), "no parameters"),
        (nn.LazyConv1d(2, 1), "is lazy"),
        (nn.Conv1d(2, 2, 1), r"failed on a float32 input of shape \(1, 1, 4000\)"),
        (nn.Conv1d(1, 2, 3), r"mapped \(1, 1, 4000\) to \(1, 2, 3998\)"),
        (nn.Conv1d(1, 1, 1), "at least 2 sources"),
        ({"task": "module"}, "needs Python"),
    ],
)
def test_invalid_module_raises(recordings_directory, tmp_path, module, expected_message):
    with pytest.raises(uwsep.InputError, match=expected_message):
        uwsep.train(module, tmp_path / "run", data=recordings_directory, steps=1)
    assert not (tmp_path / "run").exists()
