import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import uwsep
from uwsep import InputError

SCENARIO = {"sample_rate": 4000, "samples": 200, "shard_size": 4, "sources": [{"kind": "lines"}]}


def test_splits_partition_examples(tmp_path):
    full_dataset = uwsep.simulate(SCENARIO, tmp_path, count=23)
    subsets = {split: uwsep.load_dataset(tmp_path, split) for split in full_dataset.split_sizes()}
    assert {split: len(subset) for split, subset in subsets.items()} == full_dataset.split_sizes()
    assert full_dataset.split_sizes() == {"train": 16, "validation": 2, "test": 5}
    assert sorted(example["index"] for subset in subsets.values() for example in subset) == list(
        range(23)
    )
    last_example = subsets["test"][-1]
    np.testing.assert_array_equal(
        last_example["mixture"], full_dataset[last_example["index"]]["mixture"]
    )
    assert full_dataset.parameters(last_example["index"])["split"] == "test"
    with pytest.raises(IndexError):
        subsets["test"][5]
    with pytest.raises(InputError, match="choose from train, validation, test"):
        uwsep.load_dataset(tmp_path, "dev")


def test_dataset_supports_pickle_and_data_loader(tmp_path):
    dataset = pickle.loads(pickle.dumps(uwsep.simulate(SCENARIO, tmp_path, count=12)))
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=4, num_workers=1))
    shard = load_file(tmp_path / "shard-000002.safetensors")
    np.testing.assert_array_equal(batches[2]["sources"], shard["sources"])
    assert batches[0]["mixture"].dtype == torch.float32


def test_load_dataset_opens_format_1():
    dataset = uwsep.load_dataset(Path(__file__).with_name("format-1"))
    assert (len(dataset), dataset.sample_rate, dataset.names) == (3, 4000, ("lines",))
    example = dataset[2]
    np.testing.assert_array_equal(example["mixture"], example["sources"] * [[1], [0.5]])
    assert dataset.parameters(2)["sources"][0]["rms"] == 2


def test_load_dataset_raises_on_later_format_version(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": "uwsep-dataset", "version": 2}')
    with pytest.raises(InputError, match="upgrade uwsep"):
        uwsep.load_dataset(tmp_path)
