"""Reviewing the output of `create_report`."""

from datetime import UTC, datetime

import pytest
import soundfile

import uwsep
from uwsep.annotations.raven import read_raven_table
from uwsep.annotations.results import read_results
from uwsep.review.messages import SpectrogramRequest, VerdictRequest
from uwsep.review.service import ReviewService
from uwsep.simulation.examples import ExampleGenerator
from uwsep.simulation.scenario import load_scenario


def test_verdicts_on_a_report_survive_the_addition_of_an_earlier_file(tmp_path):
    scenario = load_scenario("harbour").model_copy(update={"sample_rate": 16_000})
    (example,) = ExampleGenerator(scenario, seed=0).generate_examples([0])
    (audio_directory := tmp_path / "audio").mkdir()

    def add_file(hour):
        path = audio_directory / f"buoy_20240301T{hour}0000Z.wav"
        soundfile.write(path, example.mixture.T, 16_000, "FLOAT")
        uwsep.create_report(audio_directory, tmp_path / "report", show_progress=False)
        results = read_results(tmp_path / "report")
        return results, ReviewService(results)

    results, service = add_file(12)
    event = results.events[0]
    view = service.get_event_view(0)
    bounds = {key: view[key] for key in ("recording", "channel", "begin_s", "end_s", "high_hz")}
    image, warning = service.render_spectrogram(SpectrogramRequest(**bounds, stem=event.stem))
    assert (image[:4], warning) == (b"\x89PNG", "")
    elapsed = event.time - datetime(2024, 3, 1, 12, tzinfo=UTC)
    assert elapsed.total_seconds() == pytest.approx(event.box.begin_s, abs=1e-3)
    service.save_verdict(VerdictRequest(event=0, decision="accepted"))

    results, service = add_file(11)
    event_id = len(results.events) // 2
    assert service.describe_events([0, event_id])["events"][1]["decision"] == "accepted"
    service.save_verdict(VerdictRequest(event=event_id, decision="accepted", label="whale"))
    (verdict_row,) = read_raven_table(tmp_path / "report/verdicts.txt")
    event_row = read_raven_table(tmp_path / "report/events.txt")[event_id]
    assert verdict_row.box == event_row.box
    assert (verdict_row.file_start_s, event_row.file_start_s) == pytest.approx((8, 8))
