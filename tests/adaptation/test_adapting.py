import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import signal

import uwsep
from uwsep.adaptation import run, training
from uwsep.adaptation.annotations import read_annotations
from uwsep.adaptation.grids import design_label_detectors
from uwsep.adaptation.scoring import HeldOutScores
from uwsep.analysis.adapted_events import AdaptedEventDetector
from uwsep.annotations.raven import Box
from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import Verdict, write_verdicts_table
from uwsep.audio.resampling import resample_audio
from uwsep.audio.writing import write_audio
from uwsep.models.model_file import save_model
from uwsep.models.stems.detector import DETECTOR_STRIDE, BandPowerStream, whiten_power
from uwsep.models.stems.network import StemNetwork, StemSettings

SAMPLE_RATE = 2000
INTERVAL_S = 4
FORMAT_1_MODEL = Path(__file__).parents[1] / "compatibility/format_1/runs/stems"
SWEEPS_HZ = {"up": (100, 220), "down": (220, 100), "tone": (260, 260), "high": (500, 800)}


def synthesise_sounds(kinds, seed=0):
    """Return sweeps of 1 s that start at 1.5 s in each interval, and noise of the same length."""
    rng = np.random.default_rng(seed)
    sounds = np.zeros((len(kinds), INTERVAL_S * SAMPLE_RATE))
    time_s = np.arange(SAMPLE_RATE) / SAMPLE_RATE
    for row, names in zip(sounds, kinds, strict=True):
        for name in names.split():
            start_hz, end_hz = np.multiply(SWEEPS_HZ[name], rng.uniform(0.97, 1.03))
            sweep = signal.chirp(time_s, start_hz, 1, end_hz) * signal.windows.tukey(len(time_s))
            row[3000:5000] += rng.uniform(0.01, 0.03) * sweep
    return sounds.ravel(), rng.normal(0, 0.01, sounds.size)


def write_recording(path, kinds, seed=0):
    write_audio(path, sum(synthesise_sounds(kinds, seed)), SAMPLE_RATE)
    return path


def create_box(index, low_hz=90, high_hz=230):
    return Box(index * INTERVAL_S + 1.5, index * INTERVAL_S + 2.5, low_hz, high_hz)


def separate_events(path, output_directory, model, **options):
    options |= {"events": True, "tables_only": True, "show_progress": False}
    uwsep.separate_files(path, output_directory, model=model, **options)
    return read_results(output_directory)


def list_intervals(events, label):
    return [int(x.box.begin_s // INTERVAL_S) for x in events if x.label == label]


@pytest.fixture(scope="module", autouse=True)
def use_one_member():
    """One network is enough for these sounds. The command's test trains the whole ensemble."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(training, "_MEMBER_COUNT", 1)
        yield


@pytest.fixture(scope="module")
def parent_path(tmp_path_factory):
    """A small untrained network with an event head, since adapting must not rely on its weights."""
    torch.manual_seed(0)
    settings = StemSettings(
        sample_rate=2000, n_fft=256, cells=32, widths=(8, 8, 8, 32), event_head=True
    )
    save_model(StemNetwork(settings), path := tmp_path_factory.mktemp("parent") / "model")
    return path


@pytest.fixture(scope="module")
def adaptation(tmp_path_factory, parent_path):
    """Learns upsweeps and downsweeps. A tone accompanies each upsweep, above its box."""
    directory = tmp_path_factory.mktemp("tables")
    kinds = ["up tone", "down", "", "high"] * 15
    write_recording(directory / "bay.wav", kinds)
    lines = [
        "Selection\tView\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tSpecies"
    ]
    for index, kind in enumerate(kinds):
        box, label = create_box(index), {"up tone": "=upcall", "down": "12"}.get(kind)
        for view in ("Waveform 1", "Spectrogram 1") if label else ():
            lines.append(f"{index}\t{view}\t{box.begin_s}\t{box.end_s}\t90\t230\t{label}")
    (directory / "bay.Table.1.selections.txt").write_text("\n".join(lines))
    return uwsep.adapt_model(
        directory, directory / "out.safetensors", model=parent_path, steps=150, show_progress=False
    )


def test_reports_improvement_on_held_out_examples(adaptation):
    assert adaptation.labels == {"=upcall": 15, "12": 15}
    assert adaptation.held_out_calls == 6
    assert adaptation.after == (0, 0, 1)
    assert adaptation.before.missed_count + adaptation.before.false_count > 0
    assert json.loads(json.dumps(adaptation.to_dict()))["labels"] == adaptation.labels
    assert uwsep.load_model(adaptation.model).provenance["adaptation"]["after"]["auc"] == 1


@pytest.mark.parametrize("sample_rate", [2000, 11_025])
def test_events_table_lists_only_the_labelled_calls(adaptation, tmp_path, sample_rate):
    kinds = ["down", "up", "high", "tone", "up", "", "down"]
    samples = resample_audio(sum(synthesise_sounds(kinds, 1)), SAMPLE_RATE, sample_rate)
    write_audio(tmp_path / "new.wav", 0.01 * samples, sample_rate)
    events = separate_events(tmp_path / "new.wav", tmp_path / "out", adaptation.model).events
    events = [event for event in events if event.stem == "biological"]
    assert list_intervals(events, "=upcall") == [1, 4]
    assert list_intervals(events, "12") == [0, 6]
    assert len(events) == 4
    for event in events:
        assert event.box.begin_s % INTERVAL_S == pytest.approx(1.5, abs=0.35)
        assert event.box.end_s % INTERVAL_S == pytest.approx(2.5, abs=0.35)
        assert 80 < event.box.low_hz < event.box.high_hz < 250
    assert "\t'=upcall" in (tmp_path / "out/new/events.txt").read_text()


def test_zero_min_confidence_lists_candidates(adaptation, tmp_path):
    path = write_recording(tmp_path / "new.wav", ["up", "tone", "high"], 2)
    events = separate_events(path, tmp_path / "out", adaptation.model, min_confidence=0).events
    confidences = sorted(event.confidence for event in events if event.label)
    assert len(confidences) > 1
    assert confidences[-2] < 0.5 < confidences[-1]


def test_report_lists_labels(adaptation, tmp_path):
    write_recording(tmp_path / "audio/20240101_000000.wav", ["", "up", "down"], 4)
    uwsep.create_report(
        tmp_path / "audio", tmp_path / "out", model=adaptation.model, show_progress=False
    )
    assert list_intervals(read_results(tmp_path / "out").events, "12") == [2]


def test_live_stream_prints_the_same_calls_as_a_file(adaptation, tmp_path):
    path = write_recording(tmp_path / "new.wav", ["up", "", "down", "high", "tone", "up"] * 2, 5)
    events = separate_events(path, tmp_path / "out", adaptation.model).events
    expected = [(x.label, x.box.begin_s, x.confidence) for x in events if x.label]
    options = "--model", adaptation.model, "--tables-only", "--json", "-o", tmp_path / "live"
    process = subprocess.run(
        [sys.executable, "-m", "uwsep", "separate", "-", *options],
        input=path.read_bytes(),
        capture_output=True,
        check=True,
    )
    rows = [json.loads(line) for line in process.stdout.splitlines()]
    actual = [(x["Label"], x["Begin Time (s)"], x["Confidence"]) for x in rows if x["Label"]]
    assert len(expected) == 6
    assert actual == expected


def test_stems_are_unchanged(adaptation, parent_path):
    mixture = sum(synthesise_sounds(["up", "high"]))
    before, after = (
        uwsep.separate(mixture, SAMPLE_RATE, model=x) for x in (parent_path, adaptation.model)
    )
    assert before.names == after.names
    for name in before.names:
        np.testing.assert_array_equal(before[name], after[name])


@pytest.mark.parametrize("chunk_length", [777, 30_000])
def test_calls_are_per_channel_and_independent_of_chunk_length(adaptation, chunk_length):
    channels = [sum(synthesise_sounds(x * 4, 3)) for x in (["up", "", ""], ["", "", "up"])]
    signals = np.stack([channels, np.zeros_like(channels)])
    detectors = uwsep.load_model(adaptation.model).get_detectors()

    def detect_events(length):
        detector = AdaptedEventDetector(SAMPLE_RATE, ["biological"], (), detectors)
        chunks = np.split(signals, range(length, signals.shape[-1], length), axis=-1)
        events = [
            x for chunk in chunks for x in detector.add_chunk(chunk, is_last=chunk is chunks[-1])
        ]
        return sorted(event for event in events if event.confidence > 0.5)

    events = detect_events(chunk_length)
    assert events == detect_events(signals.shape[-1])
    positions = [(x.channel_index, x.start_sample // (INTERVAL_S * SAMPLE_RATE)) for x in events]
    assert positions == [(0, 0), (0, 3), (0, 6), (0, 9), (1, 2), (1, 5), (1, 8), (1, 11)]


def test_silence_and_very_short_input_have_no_calls(adaptation):
    detectors = uwsep.load_model(adaptation.model).get_detectors()
    for samples in (np.zeros(9000), np.ones(1), np.arange(50.0) % 3):
        detector = AdaptedEventDetector(SAMPLE_RATE, ["biological"], (), detectors)
        events = detector.add_chunk(np.stack([samples, samples])[:, None], is_last=True)
        assert all(event.confidence < 0.5 for event in events)


def test_command_learns_clips_and_keeps_earlier_labels(adaptation, tmp_path, run_cli):
    for index in range(10):
        write_recording(tmp_path / f"clips/whistle/{index}.wav", ["high"], index)
        write_recording(tmp_path / f"clips/Negative/{index}.wav", ["tone"], 10 + index)
    options = "--model", adaptation.model, "--steps", 60
    process = run_cli("adapt", "clips", "-o", "models/both.safetensors", *options)
    assert process.returncode == 0, process.stderr
    lines = [" ".join(line.split()) for line in process.stdout.splitlines()]
    assert "Missed, of 2 calls 2 0" in lines
    assert lines[-2:] == [
        "Learned whistle from 10 calls",
        f"Wrote {Path('models/both.safetensors')}",
    ]
    path = write_recording(tmp_path / "new.wav", ["high", "up", "tone"], 99)
    events = separate_events(path, tmp_path / "out", tmp_path / "models/both.safetensors").events
    assert (list_intervals(events, "whistle"), list_intervals(events, "=upcall")) == ([0], [1])

    # Each member responds at the call, at 1.5 to 2.5 s, and not at an edge of the clip.
    detector = uwsep.load_model(tmp_path / "models/both.safetensors").get_detectors()[-1]
    stream = BandPowerStream(detector.settings, SAMPLE_RATE)
    power = stream.push_samples(sum(synthesise_sounds(["high"], 98)), is_last=True)
    peak_steps = detector.compute_log_odds(whiten_power(power))[:, 0, :, 0].argmax(axis=1)
    peak_times_s = (peak_steps + 0.5) * DETECTOR_STRIDE * stream.hop / SAMPLE_RATE
    assert peak_times_s == pytest.approx([2] * 4, abs=0.6)


def test_rejected_events_are_suppressed_and_others_kept(tmp_path, parent_path, monkeypatch):
    """Only the held-out events are tones, so only the refit after the check can learn them."""
    monkeypatch.setattr(run, "split_examples", lambda examples, _: (examples[:9], examples[9:]))
    path = write_recording(tmp_path / "site.wav", ["down"] * 9 + ["tone"] * 3)
    [recording] = separate_events(path, tmp_path / "out", parent_path).recordings
    verdicts = [
        Verdict(recording, create_box(index, 90, 400), "rejected", stem="biological")
        for index in range(12)
    ]
    write_verdicts_table(recording.directory / "verdicts.txt", verdicts)
    result = uwsep.adapt_model(
        tmp_path / "out", tmp_path, model=parent_path, steps=100, show_progress=False
    )
    assert (result.labels, result.site_stems) == ({}, ["biological"])

    sounds, noise = synthesise_sounds(["down", "high", "tone", "high"] * 3, 1)
    detectors = uwsep.load_model(tmp_path).get_detectors()
    for stem, expected_intervals in (("biological", range(1, 12, 2)), ("sonar", range(12))):
        detector = AdaptedEventDetector(SAMPLE_RATE, [stem], (), detectors)
        events = detector.add_chunk(np.stack([sounds + noise, sounds])[:, None], is_last=True)
        starts = [
            x.start_sample // (INTERVAL_S * SAMPLE_RATE) for x in events if x.confidence > 0.5
        ]
        assert starts == list(expected_intervals)


def write_clips(directory, count):
    for index in range(count):
        write_recording(directory / f"upcall/{index}.wav", ["up"], index)
    return directory


def test_adapts_format_1_model_from_clips_without_negatives(tmp_path):
    clips = write_clips(tmp_path / "clips", 6)
    uwsep.adapt_model(clips, tmp_path, model=FORMAT_1_MODEL, steps=80, show_progress=False)
    path = write_recording(tmp_path / "new.wav", ["", "up", ""], 99)
    assert list_intervals(separate_events(path, tmp_path / "out", tmp_path).events, "upcall") == [1]


def test_model_is_independent_of_the_thread_count(tmp_path, parent_path, monkeypatch):
    monkeypatch.setattr(training, "_MEMBER_COUNT", 2)
    monkeypatch.setattr(training, "_SYNTHETIC_EVENT_COUNT", 4)
    monkeypatch.setattr(run, "_check_improvement", lambda *_: None)
    clips, weights = write_clips(tmp_path / "clips", 5), []
    for thread_count in (1, 2):
        with uwsep.limit_threads(thread_count):
            path = tmp_path / f"{thread_count}.safetensors"
            uwsep.adapt_model(clips, path, model=parent_path, steps=3, show_progress=False)
        [detector] = uwsep.load_model(path).get_detectors()
        weights.append(torch.stack([member.head.weight for member in detector.members]))
    assert torch.equal(*weights)
    assert not torch.equal(*weights[0])


@pytest.mark.parametrize("after", [(2, 1, 0.9), (1, 1, 0.79), (0, 0, 0.7)])
def test_worse_model_is_not_written(tmp_path, parent_path, monkeypatch, after):
    scores = iter([HeldOutScores(1, 1, 0.8), HeldOutScores(*after)])
    monkeypatch.setattr(run, "summarise_confidences", lambda *_: next(scores))
    with pytest.raises(uwsep.InputError, match="no model was written"):
        uwsep.adapt_model(write_clips(tmp_path, 5), tmp_path / "new", model=parent_path, steps=1)
    assert not (tmp_path / "new").exists()


def test_invalid_arguments_raise_before_training(tmp_path, parent_path):
    clips = write_clips(tmp_path / "clips", 4)
    with pytest.raises(uwsep.InputError, match="exists and is not a model"):
        uwsep.adapt_model(clips, clips / "upcall/0.wav", model=parent_path)
    with pytest.raises(uwsep.InputError, match="stem must be one of"):
        uwsep.adapt_model(clips, tmp_path, model=parent_path, stem="ship")
    with pytest.warns(match="fewer than 5"), pytest.raises(uwsep.InputError, match="too little"):
        uwsep.adapt_model(clips, tmp_path, model=parent_path)
    separate_events(clips, tmp_path / "out", parent_path)
    with pytest.raises(uwsep.InputError, match="no verdicts"):
        uwsep.adapt_model(tmp_path / "out", tmp_path, model=parent_path)


def test_band_of_clips_includes_calls_beside_a_louder_confounder(tmp_path):
    time_s = np.arange(INTERVAL_S * SAMPLE_RATE) / SAMPLE_RATE
    thump = 0.5 * np.sin(2 * np.pi * 40 * time_s) * np.exp(-(((time_s - 1) / 0.05) ** 2))
    for index in range(10):
        sounds, noise = synthesise_sounds(["tone"], index)
        write_audio(tmp_path / f"call/{index}.wav", 0.3 * sounds + noise + thump, SAMPLE_RATE)
    [grid] = design_label_detectors(read_annotations(tmp_path, None, None, partial=False))
    assert grid.low_hz < 260 < grid.high_hz
