import numpy as np
import pytest

import uwsep

SAMPLE_RATE = 4000


@pytest.fixture
def dual_path_recipe(recipe):
    recipe["network"] |= {"bands": 24, "dual_path": True, "learned_weights": True}
    recipe["network"] |= {"input_dropout": 0}
    recipe["data"] |= {"labels": "balanced", "augmentation": {"pitch_octaves": 0.1}}
    return recipe


def test_learned_weights_give_brief_source_its_own_track(
    dual_path_recipe, recordings_directory, generate_sources, tmp_path
):
    model_path = uwsep.train(
        dual_path_recipe, tmp_path, data=recordings_directory, steps=120, show_progress=False
    )
    sources = generate_sources(6 * SAMPLE_RATE)
    sources[2] *= np.clip(np.sin(np.linspace(0, 3 * np.pi, sources.shape[1])), 0, 1) ** 8
    result = uwsep.separate(sources.sum(0), SAMPLE_RATE, model=model_path, n_sources=3)
    assert uwsep.evaluate(sources, result)["similarity"].min() > 0.9


def test_substitutes_are_subdirectories_or_generators(
    dual_path_recipe, recordings_directory, tmp_path
):
    dual_path_recipe["data"] |= {"kinds": ["hum", "ping"]}
    augmentation = dual_path_recipe["data"]["augmentation"]
    augmentation |= {"substitutes": {"Ping": {"Whistle": 0.4, "chirp": 0.4}}, "synthetic_clips": 2}
    options = {"data": recordings_directory, "steps": 2, "show_progress": False}
    assert uwsep.train(dual_path_recipe, tmp_path / "valid", **options).is_file()

    for fractions, message in (
        ({"whistel": 0.5}, "unknown subdirectory or generator 'whistel'"),
        ({"whistle": 0.6, "chirp": 0.6}, "must sum to at most 1, not 1.2"),
    ):
        augmentation["substitutes"] = {"ping": fractions}
        with pytest.raises(uwsep.InputError, match=message):
            uwsep.train(dual_path_recipe, tmp_path / "invalid", **options)
