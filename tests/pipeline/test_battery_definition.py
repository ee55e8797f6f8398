"""What a run keeps of a battery's files."""

import shutil
from pathlib import Path

import torch

from socc.tasks.definition import Definition

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_stored_battery_names_its_files_and_outlives_them(tmp_path):
    file, data = (Path(shutil.copy(EXAMPLES / name, tmp_path)) for name in ("battery.toml", "power.csv"))
    definition = Definition.read(str(file), {})
    problem, stored = definition.build(), definition.save(tmp_path)
    assert list(definition.data) == [str(data.resolve())]
    assert definition.parameters()["forecast"].startswith("24 rows ")

    data.write_text(data.read_text().replace("2025-05-02 00:00,", "2025-05-02 00:00,1"))
    assert Definition.read(str(file), {}).identity() != definition.identity()

    data.unlink()
    again = Definition.load(stored, tmp_path.joinpath).build()
    assert again is not problem and torch.equal(again.noise.rows, problem.noise.rows)
    point = torch.arange(24.0), torch.ones(24, 3), torch.ones(24, 1), torch.ones(24, 1)
    assert torch.equal(again.transition(*point), problem.transition(*point))
