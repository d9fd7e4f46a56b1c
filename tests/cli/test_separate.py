import inspect

from typer.testing import CliRunner

from uwsep.cli import separate
from uwsep.cli.main import app
from uwsep.separation.files import Batch


def test_separate_command_forwards_every_flag(monkeypatch):
    actual = {}

    def record_arguments(**arguments):
        actual.update(arguments)
        return Batch()

    monkeypatch.setattr(separate, "separate_files", record_arguments)
    assert CliRunner().invoke(app, ["separate", "a.wav"], catch_exceptions=False).exit_code == 0
    flag_names = inspect.signature(separate.run_separate_command).parameters.keys()
    pipe_flag_names = {"latency", "start_time", "sample_rate", "channel_count", "encoding"}
    assert actual.keys() == flag_names - pipe_flag_names - {"option", "scheduler", "as_json"} | {
        "executor"
    }
