"""The demo: simulate a scene, separate it, save the tracks and spectrograms, and score them."""

from pathlib import Path

import numpy as np

from uwsep.audio.writing import write_audio
from uwsep.evaluation.scores import Scores, evaluate
from uwsep.separation.in_memory import separate
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario
from uwsep.support.preserving import write_preserving
from uwsep.support.toml_files import check_choice

SCENES: dict[str, dict] = {
    "harbour": {"method": "stems"},
    "three-chirps": {"method": "spatial", "n_sources": 3},
}
"""The options of `separate` for each demo scenario."""


def run_demo(scene: str, output_directory: Path) -> Scores:
    """Write `mixture.wav`, `truth/`, `separated/` and `spectrograms.png` in `output_directory`."""
    check_choice(scene, SCENES, "scene")
    scenario = load_scenario(scene)
    [example] = ExampleGenerator(scenario, seed=0).generate_examples([0])
    gain = 0.5 / np.abs(example.mixture).max()  # Samples in pascals would clip on playback.
    mixture, sample_rate = gain * example.mixture, scenario.sample_rate
    first_channel_gains = np.array(example.parameters["mixing"]["matrix"], np.float32)[0, :, None]
    source_images = gain * first_channel_gains * example.sources
    references = dict(zip(scenario.source_names, source_images, strict=True))
    result = separate(mixture.squeeze(), sample_rate, keep_masks=True, **SCENES[scene])

    write_audio(output_directory / "mixture.wav", mixture, sample_rate)
    for name, reference in references.items():
        write_audio(output_directory / "truth" / f"{name}.wav", reference, sample_rate)
    result.save(output_directory / "separated")
    with write_preserving(output_directory / "spectrograms.png") as temporary_path:
        result.plot().savefig(temporary_path, format="png", dpi=110)
    return evaluate(references, result)
