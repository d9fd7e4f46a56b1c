"""Fine-tune on six clips whose animals are in gusty wind, and measure what the model forgets.

Usage: python experiments/fine_tuning.py CORPUS [--steps 150]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from reporting import print_numeric_table

import uwsep
from uwsep.audio.reading import read_audio
from uwsep.audio.resampling import resample_audio
from uwsep.audio.writing import write_audio
from uwsep.simulation.generators.shaping import generate_smooth_noise
from uwsep.training.released_runs import read_released_recipes

SAMPLE_RATE = 48_000
DURATION_S = 15
GUST_DEPTH_DB = 5
TRAINING_CLIPS = {
    "ship": ("ship/deepship*", 2),
    "ambient": ("ambient/sanctsound-*hurricane*", 2),
    "biological": ("biological/nps-glba_killer-whale*", 2),
}


def read_clip(path: Path, index: int = 0) -> np.ndarray:
    """Return the `index`th stretch of `DURATION_S`, at unit RMS."""
    samples, sample_rate = read_audio(path)
    length = int(DURATION_S * sample_rate)
    excerpt = resample_audio(samples[0, index * length :][:length], sample_rate, SAMPLE_RATE)
    return excerpt / excerpt.std()


def add_gusts(wind: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    level_db = GUST_DEPTH_DB * generate_smooth_noise(rng, len(wind), SAMPLE_RATE, 1.5)
    gusts = wind * 10 ** (level_db / 20)
    return gusts / gusts.std()


def compute_percentage(samples: np.ndarray, stem: str, model: str | Path) -> float:
    result = uwsep.separate(samples, SAMPLE_RATE, model=model)
    energies = {name: float(np.sum(result[name] ** 2)) for name in result.names}
    return 100 * energies.get(stem, 0) / sum(energies.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--only", choices=("unguarded", "stems-fine-tune"))
    arguments = parser.parse_args()
    corpus, rng = arguments.corpus, np.random.default_rng(0)
    [wind_path] = corpus.glob("ambient/nps-glba-moderate-wind*")
    [pile_path] = corpus.glob("impulsive/pypam-piledriving*")
    probes = [
        (add_gusts(read_clip(wind_path, 1), rng), "biological"),
        (read_clip(pile_path), "impulsive"),
        (read_clip(corpus / "biological/nps-glba_killer-whale-resident.mp3"), "biological"),
    ]
    with tempfile.TemporaryDirectory() as name:
        data_directory = Path(name, "data")
        for stem, (pattern, count) in TRAINING_CLIPS.items():
            for index, path in enumerate(sorted(corpus.glob(pattern))[:count]):
                samples = read_clip(path)
                if stem == "biological":
                    wind = add_gusts(read_clip(wind_path), rng)
                    samples = 0.5 * np.resize(samples, len(wind)) + wind
                write_audio(data_directory / stem / f"{index}.wav", 0.02 * samples, SAMPLE_RATE)
        recipes = {
            "unguarded": read_released_recipes()["stems-fine-tune"],
            "stems-fine-tune": {"extends": "stems-fine-tune"},
        }
        models: dict[str, str | Path] = {"shipped": "stems"}
        for title, recipe in recipes.items():
            if arguments.only in (None, title):
                recipe["data"] = recipe.get("data", {}) | {"validation_examples": 3}
                recipe["training"] = recipe.get("training", {}) | {"validations": 1}
                models[title] = uwsep.train(
                    recipe,
                    Path(name, title),
                    data=data_directory,
                    steps=arguments.steps,
                    show_progress=False,
                )
        rows = {
            title: [compute_percentage(*probe, model) for probe in probes]
            for title, model in models.items()
        }
    header = ["% of power", "Wind in biological", "Piling in impulsive", "Calls in biological"]
    print_numeric_table(header, rows)


if __name__ == "__main__":
    main()
