import http.client
import json
import signal
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from uwsep import InputError
from uwsep.annotations.results import read_results
from uwsep.annotations.verdicts import read_verdicts
from uwsep.review.server import start_server

VERDICT = {"event": 0, "decision": "accepted"}
REGION_QUERY = "recording=0&channel=0&begin_s=1&end_s=4&high_hz=500"


def send_request(url, path, body=None, headers=None):
    """Return the status and the content. A `path` that starts with a slash omits the token."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        target = path if path.startswith("/") else parts.path + path
        method = "GET" if body is None else "POST"
        connection.request(method, target, body and json.dumps(body), headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def test_server_listens_on_loopback_only(server_url):
    port = urlsplit(server_url).port
    connections = pytest.importorskip("psutil").Process().net_connections()
    assert [c.laddr.ip for c in connections if c.laddr.port == port] == ["127.0.0.1"]
    with pytest.raises(InputError, match="unavailable"), start_server(".", port=port):
        pass


def test_other_origins_and_requests_without_the_token_are_refused(server_url, results_directory):
    for path, headers in [
        ("api/verdict", {"Origin": "http://other.invalid"}),
        ("api/verdict", {"Origin": "null"}),
        ("api/verdict", {"Host": "other.invalid", "Origin": "http://other.invalid"}),
        ("api/verdict", {"Sec-Fetch-Site": "same-site"}),
        ("/api/verdict", {}),
    ]:
        assert send_request(server_url, path, VERDICT, headers)[0] == 403
    assert not (results_directory / "verdicts.txt").exists()
    tunnel_headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert send_request(server_url, "api/verdict", VERDICT, tunnel_headers)[0] == 200


def test_no_url_names_a_file(server_url, results_directory):
    (results_directory / "source_1.wav").copy(results_directory.parent / "private.wav")
    for path in ("../private.wav", "..%2Fprivate.wav", "separation.json"):
        assert send_request(server_url, path)[0] == 404
    assert send_request(server_url, f"api/audio?{REGION_QUERY}&stem=../private")[0] == 400
    assert send_request(server_url, f"api/audio?{REGION_QUERY}&stem=source_1")[0] == 200


def test_invalid_requests_name_the_cause(server_url):
    for path, body, expected in [
        ("api/verdict", VERDICT | {"event": -1}, b"no event -1"),
        ("api/verdict", VERDICT | {"label": "a\tb"}, b"label"),
        ("api/undo", {"change": 0}, b"no change 0"),
        ("api/queue?min_rank=nan", None, b"min_rank"),
        ("api/spectrogram?" + REGION_QUERY.replace("end_s=4", "end_s=9999"), None, b"at most"),
        ("api/spectrogram?" + REGION_QUERY.replace("channel=0", "channel=2"), None, b"outside"),
        ("api/audio?" + REGION_QUERY.replace("recording=0", "recording=1"), None, b"no recording"),
    ]:
        status, content = send_request(server_url, path, body)
        assert (status, expected in content) == (400, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("signal_name", "expected_status"), [("SIGKILL", -9), ("SIGINT", 0)])
def test_verdict_survives_a_kill(results_directory, signal_name, expected_status):
    command = [sys.executable, "-m", "uwsep", "review", results_directory, "--no-browser"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        # A shell ignores SIGINT in its background jobs, and they pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            status, _ = send_request(process.stdout.readline().strip(), "api/verdict", VERDICT)
        finally:
            process.send_signal(getattr(signal, signal_name))
    assert (status, process.returncode) == (200, expected_status)
    assert [v.box.begin_s for v in read_verdicts(read_results(results_directory))] == [2.0]


def test_directory_without_events_is_an_error(tmp_path):
    with pytest.raises(InputError, match="separate --events"), start_server(tmp_path):
        pass
