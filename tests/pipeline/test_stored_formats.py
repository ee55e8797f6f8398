import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from harness import ran

from socc.tasks.errors import BadInput
from socc.tasks.samples import read_paths

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("solve-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_solve_stored_by_an_earlier_release_opens(archive, empty, prefect_url):
    with tarfile.open(archive) as packed:
        packed.extractall(empty.folder, filter="data")
    expected = json.loads((empty.folder / "expected.json").read_text())
    advice = empty.json("advise", expected["run_id"], *expected["question"])
    for name in ("control", "remaining_budget", "least_budget", "value"):
        assert advice[name] == pytest.approx(expected["advice"][name], rel=1e-3, abs=1e-4)
    again = empty.json(
        "solve", "--from", expected["run_id"], "--set", "paths=65", PREFECT_API_URL=prefect_url
    )
    assert ran(again) == ["evaluation"]
    assert again["plan"]["reward"]["mean"] == pytest.approx(expected["plan"]["reward"]["mean"], rel=0.01)


def test_formats_from_a_later_release_are_refused(copy, store):
    file = next(copy.folder.glob("data/samples/*"))
    pq.write_table(pq.read_table(file).replace_schema_metadata({"socc.format": "99"}), file)
    with pytest.raises(BadInput, match=r"format 99.*upgrade socc"):
        read_paths(file)
    store.client.set_tag(copy.run_id, "socc.format", "99")
    assert "upgrade socc" in copy.refusal("advise", copy.run_id, "--time", 0, "--state", 0)
