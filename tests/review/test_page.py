"""The review page in a real browser."""

import re
import zipfile

import pytest

from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import read_verdicts

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)


@pytest.fixture
def page(server_url, browser_page):
    browser_page.goto(server_url)
    wait_for_images(browser_page)
    return browser_page


def wait_for_images(page):
    expect(page.locator("canvas[data-state=ready]")).to_have_count(2)


def wait_for_counts(page, accepted_count, rejected_count):
    expected = f"{accepted_count} accepted · {rejected_count} rejected"
    expect(page.locator("#counts")).to_have_text(expected)
    expect(page.locator("#save-state")).not_to_have_text("Saving…")


def read_saved(directory):
    return [(v.box.begin_s, v.decision, v.label) for v in read_verdicts(read_results(directory))]


def test_keys_accept_reject_label_and_undo(page, results_directory, server_url):
    label = "<img src=x onerror=alert(1)>"
    page.keyboard.type(f"l{label}\nra1")
    wait_for_counts(page, 3, 1)
    expect(page.locator("#title")).to_have_text("End of the list")
    expected = [(2, "accepted", label), (6, "rejected", ""), (10, "accepted", "")]
    assert read_saved(results_directory) == [*expected, (14, "accepted", label)]
    expect(page.locator("#precision tr").last).to_contain_text("3/475%")
    expect(page.locator("#labels")).to_have_text(f"1 {label}")
    assert page.locator("img").count() == 0

    page.keyboard.type("uu")
    wait_for_counts(page, 1, 1)
    expect(page.locator("#details")).to_contain_text("Confidence 0.45")
    assert read_saved(results_directory) == expected[:2]
    urls = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert all(url.startswith(server_url) for url in urls)


def test_drawing_browsing_and_export(page, results_directory):
    # The view is 1 to 4 s and 0 to 500 Hz, within the margins of the axes.
    bounds = page.locator("#mixture canvas").bounding_box()
    width, height = bounds["width"] - 64, bounds["height"] - 28
    page.mouse.move(bounds["x"] + 54 + 0.1 * width, bounds["y"] + 6 + 0.2 * height)
    page.mouse.down()
    page.mouse.move(bounds["x"] + 54 + 0.3 * width, bounds["y"] + 6 + 0.6 * height)
    page.mouse.up()
    page.keyboard.type("lgrunt\n")
    expect(page.locator("#title")).to_have_text("source_1")
    page.keyboard.type("..r")  # The event is off screen, so it gets no verdict.
    expect(page.locator("#title")).to_have_text("No event selected")
    # An open dialog blocks `check`, so a handler must accept it.
    page.once("dialog", lambda dialog: dialog.accept())
    with page.expect_event("dialog") as dialog, page.expect_response("**/api/completion"):
        page.check("#complete")
    assert "4 unreviewed events" in dialog.value.message
    wait_for_counts(page, 1, 0)
    with page.expect_download() as download:
        page.click("#export")

    drawn, *complete = read_verdicts(read_results(results_directory))
    box = drawn.box
    assert (drawn.is_drawn, drawn.label, drawn.stem) == (True, "grunt", "source_1")
    assert (box.begin_s, box.end_s, box.low_hz, box.high_hz) == pytest.approx(
        (1.3, 1.9, 200, 400), rel=0.02
    )
    assert [(v.decision, v.box.end_s) for v in complete] == [("complete", 20)] * 2
    with zipfile.ZipFile(download.value.path()) as archive:
        assert [n[-4:] for n in archive.namelist() if "grunt/sea" in n] == [".png", ".wav"]


def test_filter_and_playback(page):
    page.select_option("[name=stem]", "source_2")
    expect(page.locator("#queue-index")).to_have_text("1 of 2")
    page.fill("[name=max_rank]", "0.5")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text("Confidence 0.15")
    page.evaluate(
        """() => { AudioBufferSourceNode.prototype.start = function () {
            document.body.dataset.playedDuration = this.buffer.duration.toFixed(1);
        }; AudioBufferSourceNode.prototype.stop = () => {}; }"""
    )
    page.keyboard.press("Space")
    expect(page.locator("body")).to_have_attribute("data-played-duration", "3.0")
    page.select_option("#speed", "0.5")
    with page.expect_request(re.compile("api/audio.*stem=source_2")):
        page.keyboard.press("s")
    expect(page.locator("body")).to_have_attribute("data-played-duration", "6.0")


def test_two_tabs_and_a_failed_save(page, results_directory, server_url):
    second_page = page.context.new_page()
    second_page.goto(server_url)
    wait_for_images(second_page)
    page.keyboard.press("a")
    wait_for_counts(page, 1, 0)
    second_page.keyboard.press("ArrowRight")
    second_page.keyboard.press("r")
    wait_for_counts(second_page, 1, 1)
    assert read_saved(results_directory) == [(2, "accepted", ""), (6, "rejected", "")]

    (results_directory / "verdicts.txt").write_text("not a table")
    second_page.keyboard.press("a")
    expect(second_page.locator("#error")).to_contain_text("Not saved")
    expect(second_page.locator("#details")).to_contain_text("Confidence 0.45")
    expect(second_page.locator("#status")).to_have_text("unreviewed")
