import pytest

import uwsep
from uwsep.training.task_registry import load_recipe


def test_extends_overrides_only_explicit_keys():
    parent = load_recipe("stems").model_dump()
    overrides = {"synthetic": {"ship": {"vessel": 0.2}}, "validation": ["*a*"]}
    child = load_recipe({"extends": "stems", "seed": 7, "data": overrides}).model_dump()
    parent["seed"] = 7
    parent["data"]["synthetic"]["ship"]["vessel"] = 0.2
    parent["data"]["validation"] = ("*a*",)
    assert child == parent


def test_extends_resolves_relative_to_child_directory(tmp_path, monkeypatch):
    (tmp_path / "child").mkdir()
    (tmp_path / "base.toml").write_text('extends = "stems"\nseed = 1\ntraining.batch_size = 3')
    (tmp_path / "child/base.toml").write_text('extends = "../base.toml"\nseed = 2')
    (tmp_path / "child/run.toml").write_text('extends = "base.toml"')
    monkeypatch.chdir(tmp_path)
    recipe = load_recipe("child/run.toml")
    assert (recipe.task, recipe.seed, recipe.training.batch_size) == ("stems", 2, 3)


@pytest.mark.parametrize(
    ("recipe_text", "expected_message"),
    [
        ('extends = "run.toml"', "forms a cycle"),
        ('extends = "missing.toml"', "no recipe file .*missing.toml"),
        ('extends = "stem"', "did you mean 'stems'"),
        ('extends = ["stems"]', "should name one recipe"),
        ('extends = "stems"\ndata.mask = 1', "did you mean 'masked'"),
        ('extends = "stems"\ndata = 1', "data: should be a table"),
        ('extend = "stems"\ntask = "stems"', "did you mean 'extends'"),
    ],
)
def test_invalid_extends_raises(tmp_path, recipe_text, expected_message):
    (tmp_path / "run.toml").write_text(recipe_text)
    with pytest.raises(uwsep.InputError, match=expected_message):
        load_recipe(tmp_path / "run.toml")
