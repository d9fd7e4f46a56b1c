import json

import pytest


@pytest.mark.parametrize(
    ("scene", "track_count", "min_improvement_db"), [("harbour", 6, 3), ("three-chirps", 4, 20)]
)
def test_demo_separates_scene(run_cli, tmp_path, scene, track_count, min_improvement_db):
    completed_process = run_cli("demo", "--scene", scene, "--json")
    assert min(json.loads(completed_process.stdout)["si_sdr_improvement"]) > min_improvement_db
    output_directory = tmp_path / "uwsep-demo" / scene
    assert len(list((output_directory / "separated").glob("*.wav"))) == track_count
    assert (output_directory / "spectrograms.png").stat().st_size > 20_000
    assert (tmp_path / "uwsep-demo/report/index.html").exists() == (scene == "harbour")
