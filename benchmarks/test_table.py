"""`table.py` must accept any subset of a benchmark run."""

import itertools
import json

import pytest
import table

WORKLOAD = "stft, 4 × 60 s"
COST = {"flop_count": 1e9, "bytes_read": 1e9, "bytes_written": 1e9}
SETTINGS = {"thread_count": 2, "instruction_set": "avx2", "workload_fraction": 1}


def create_entry(time_s, **extra_info):
    return {"group": WORKLOAD, "stats": {"min": time_s}, "extra_info": extra_info}


UWSEP_ENTRY = create_entry(0.5, implementation="uwsep", **SETTINGS)
OTHER_ENTRIES = [
    create_entry(1, implementation="torch", **SETTINGS | {"workload_fraction": 0.5}),
    create_entry(4, kernel="stft", cost=COST),
    *(create_entry(1, peak_cost={resource: amount}) for resource, amount in COST.items()),
]


@pytest.fixture
def run_table(tmp_path, monkeypatch, capsys):
    def run_main(entries, *options):
        path = tmp_path / "run.json"
        run = {"machine_info": {"cpu": {"brand_raw": "CPU"}}, "benchmarks": entries}
        path.write_text(json.dumps(run), encoding="utf-8")
        monkeypatch.setattr("sys.argv", ["table.py", str(path), *options])
        monkeypatch.setattr(table, "DOCS_DIRECTORY", tmp_path)
        table.main()
        return capsys.readouterr().out

    return run_main


def test_table_accepts_partial_runs(run_table):
    for selectors in itertools.product([False, True], repeat=len(OTHER_ENTRIES)):
        output = run_table([UWSEP_ENTRY, *itertools.compress(OTHER_ENTRIES, selectors)])
        assert f"| {WORKLOAD} | 500 ms |" in output
        assert ("torch (extrapolated), **4.0×**" in output) == selectors[0]
        assert ("| stft | memory | 4 s | 50% |" in output) == all(selectors[1:])


def test_table_reports_empty_run(run_table):
    with pytest.raises(SystemExit, match="has no uwsep timing"):
        run_table([])


def test_table_replaces_only_marked_section(run_table, tmp_path):
    (tmp_path / "images").mkdir()
    path = tmp_path / "performance.md"
    path.write_text("before\n<!-- timings -->\nstale\n<!-- end -->\nafter\n", encoding="utf-8")
    output = run_table([UWSEP_ENTRY, OTHER_ENTRIES[0]], "--write")
    assert path.read_text("utf-8") == f"before\n<!-- timings -->\n{output}<!-- end -->\nafter\n"
    assert (tmp_path / "images" / "speed.png").is_file()
