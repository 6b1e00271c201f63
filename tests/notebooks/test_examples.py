import ast
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[2]


def executed(name, monkeypatch):
    """The output of each cell that has one, by its media type."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(ROOT / "examples" / name, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "store notebooks without outputs"
    nbclient.NotebookClient(notebook, timeout=600).execute()
    return [output.data for cell in notebook.cells for output in cell.get("outputs", []) if "data" in output]


def test_the_tour_runs_and_draws_each_class(monkeypatch):
    drawn = "".join(output.get("text/html", "") for output in executed("tour.ipynb", monkeypatch))
    assert all(f"<b>{name}</b>" in drawn for name in ("Ragged", "LoD", "Plan", "Batch"))


def test_the_click_logs_features_equal_those_of_polars(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert "All 10 features of" in executed("clicks.ipynb", monkeypatch)[-1]["text/plain"]


def test_the_regimes_of_the_index_are_found_and_plotted(monkeypatch):
    *outputs, crisis_days = executed("regimes.ipynb", monkeypatch)
    assert "image/png" in outputs[-1]
    assert {2002, 2008, 2009} < ast.literal_eval(crisis_days["text/plain"]).keys()


@pytest.mark.slow
def test_bert_finds_well_formed_entities(monkeypatch):
    entities = executed("ner.ipynb", monkeypatch)[-1]["text/plain"]
    assert "('Ada Lovelace', 'PER')" in entities
    assert "('Copenhagen', 'LOC')" in entities
