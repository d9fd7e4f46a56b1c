"""The page, in a browser."""

import numpy as np
import pandas as pd
import pytest

import uwsep

MARKUP_NAME = "<img src=x onerror=alert(1)> $x$ {{ 1 }}"


@pytest.fixture
def open_report(tmp_path, browser_page):
    def create_and_open(**options):
        report = uwsep.create_report(
            tmp_path / "recordings", tmp_path / "report", show_progress=False, **options
        )
        problems = []
        browser_page.on("console", lambda message: problems.append(message.text))
        browser_page.on("request", lambda request: problems.append(request.url))
        browser_page.goto(report.page.as_uri())
        assert [text for text in problems if not text.startswith("data:")] == [report.page.as_uri()]
        return browser_page

    return create_and_open


@pytest.mark.filterwarnings("ignore:the report omits")
def test_uncalibrated_page_keeps_names_as_text(tmp_path, write_recording, open_report):
    audio = np.random.default_rng(0).normal(0, 0.01, 20_000)
    audio[8000:8100] *= 20
    write_recording(f"{MARKUP_NAME}_20230304_101500.wav", audio)
    (tmp_path / "recordings" / f"{MARKUP_NAME}.wav").write_text("not audio")
    page = open_report(separation=False)
    assert page.locator("#file-names li").text_content() == f"{MARKUP_NAME}_20230304_101500.wav"
    assert page.locator("#failures ~ ul").inner_text().startswith(f"{MARKUP_NAME}.wav")
    assert page.locator("img, script").count() == 0
    for name in ("spectrogram", "levels", "density", "pulses"):
        assert "uncalibrated" in page.locator(f"#figure-{name} svg").text_content()
    text = page.locator("body").text_content()
    assert [word for word in ("µPa", "UTC", str(tmp_path)) if word in text] == []


@pytest.mark.parametrize(
    ("error_db", "expected"),
    [
        ({"median": 1.25, "p90": 4.5, "split": "test"}, "1.2 dB at the median and 4.5 dB"),
        (None, "not measured"),
    ],
)
def test_page_states_ship_error_and_agrees_with_tables(
    tmp_path, write_recording, open_report, error_db, expected
):
    write_recording("a_20230304T101500Z.wav", 10)
    model = uwsep.load_model("stems")
    model.provenance = {"ship_level_error_db": error_db} if error_db else {}
    page = open_report(model=model, full_scale_db=170)
    assert expected in page.locator("#ship-error").inner_text()
    mean_db = pd.read_csv(tmp_path / "report/summary.csv").broadband[0]
    page_mean_db = float(page.locator("#levels-table td").first.inner_text())
    assert page_mean_db == pytest.approx(mean_db, abs=0.06)
    for name in ("stems", "fractions_by_band", "fractions_over_time", "presence", "effort"):
        assert page.locator(f"#figure-{name} svg").bounding_box()["height"] > 100
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_silent_deployment_has_page(write_recording, open_report):
    write_recording("a_20230304T101500Z.wav", np.zeros(10_000))
    assert "There is no usable audio" in open_report(separation=False).inner_text("main")
