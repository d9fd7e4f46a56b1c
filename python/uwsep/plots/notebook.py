"""A figure and an audio player for each track, as HTML for a notebook."""

import base64
import html
import io
from collections.abc import Mapping

import numpy as np
import soundfile
from matplotlib.figure import Figure

from uwsep.audio.resampling import resample_audio

_PREVIEW_DURATION_S = 30
_MIN_PEAK_AMPLITUDE = 1e-30  # prevents division by zero for silence


def render_tracks_html(
    title: str, figure: Figure, tracks: Mapping[str, np.ndarray], sample_rate: float
) -> str:
    """Return HTML with `figure` and the start of each track's first channel, at a common gain."""
    preview_sample_rate = int(np.clip(sample_rate, 8000, 48_000))  # supported by every browser
    excerpts = [
        np.atleast_2d(track)[0, : int(_PREVIEW_DURATION_S * sample_rate)]
        for track in tracks.values()
    ]
    previews = resample_audio(np.stack(excerpts), sample_rate, preview_sample_rate)
    previews = previews - previews.mean(axis=1, keepdims=True)
    previews *= 0.9 / max(np.abs(previews).max(initial=0), _MIN_PEAK_AMPLITUDE)
    rows = []
    for name, samples in zip(tracks, previews, strict=True):
        soundfile.write(
            audio_buffer := io.BytesIO(), samples, preview_sample_rate, "PCM_16", format="FLAC"
        )
        player = f'<audio controls src="{_encode_data_url("audio/flac", audio_buffer)}"></audio>'
        rows.append(f"<tr><th>{html.escape(name)}</th><td>{player}</td></tr>")
    figure.savefig(image_buffer := io.BytesIO(), format="png", dpi=90)
    return (
        f"<p>{html.escape(title.strip('<>'))}</p>"
        f'<img alt="Spectrograms" src="{_encode_data_url("image/png", image_buffer)}">'
        f"<table><caption>Up to {_PREVIEW_DURATION_S} s of each track</caption>"
        f"{''.join(rows)}</table>"
    )


def _encode_data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
