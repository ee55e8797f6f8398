"""Problems as stored definitions, and the small formats round them."""

import json

import numpy as np
import pytest
import torch
from harness import PROBLEM
from hypothesis import given
from hypothesis import strategies as st

from socc.tasks.definition import Definition
from socc.tasks.errors import BadInput
from socc.tasks.files import atomically, scratch, to_json
from socc.tasks.request import Request
from socc.tasks.samples import read_paths, write_paths
from socc.tasks.tables import as_cell
from socc_models import ProblemError
from socc_models.dynamics.samples import PathSet


def read(project, name="drift.py"):
    return Definition.read(str(project.folder / name), {})


def stored_and_rebuilt(definition):
    Definition.read("fund", {})  # so that the problem in memory is another
    with scratch() as folder:
        return Definition.load(json.loads(json.dumps(definition.save(folder))), folder.joinpath).build()


def test_packages_and_imports_inside_functions_are_captured(empty):
    (empty.folder / "parts/deep").mkdir(parents=True)
    (empty.folder / "parts/__init__.py").write_text("from .deep.gain import GAIN")
    (empty.folder / "parts/deep/gain.py").write_text("GAIN = 3.0")
    (empty.folder / "other.py").write_text(PROBLEM.replace("u: u,", "u: __import__('parts').GAIN * u,"))
    definition = read(empty, "other.py")
    (empty.folder / "parts/deep/gain.py").write_text("GAIN = 4.0")
    assert read(empty, "other.py").identity() != definition.identity()
    one = torch.ones(1, 1)
    assert stored_and_rebuilt(definition).drift(one[0], one, one) == 3.0


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\nx = 1 / 0", r"bad\.py, line 2: ZeroDivisionError"),
        ("def (", r"SyntaxError.*line 1"),
        ("raise SystemExit(0)", "SystemExit"),
        (PROBLEM.replace("problem =", "mine ="), r"bad\.py:mine"),
        (PROBLEM.replace("x[:, 0],", "x + x.T,"), "reward"),
    ],
)
def test_a_faulty_file_is_refused_with_its_place(empty, text, said):
    (empty.folder / "bad.py").write_text(text)
    with pytest.raises(ProblemError, match=said):
        read(empty, "bad.py")


def test_a_file_with_a_byte_order_mark_and_another_name_is_read(empty):
    text = PROBLEM.replace("problem =", "mine =").replace("\n", "\r\n")
    (empty.folder / "saved.py").write_bytes(text.encode("utf-8-sig"))
    assert read(empty, "saved.py:mine").build().steps == 3


def test_a_parameter_reaches_every_stage_and_a_budget_only_the_last(tmp_path):
    def fingerprints(text, **overrides):
        (tmp_path / "mine.toml").write_text(f'model = "fund"\n{text}')
        request = Request.new(str(tmp_path / "mine.toml"), overrides=overrides)
        return [request.fingerprint(name, {}) for name in ("control", "evaluation")]

    training, evaluation = fingerprints("")
    assert fingerprints("# a comment") == [training, evaluation]
    for changed in (fingerprints("budget = 0.09"), fingerprints("", start="1.05")):
        assert changed[0] == training and changed[1] != evaluation
    assert not {training, evaluation} & set(fingerprints("", volatility="0.3"))


def test_a_python_problem_has_no_parameters_to_set(empty):
    with pytest.raises(BadInput, match="'noise'"):
        Request.new(str(empty.folder / "drift.py"), overrides={"noise": "1"})


@given(st.tuples(*[st.integers(1, 6)] * 4), st.integers(0, 99))
def test_samples_come_back_from_parquet_bit_for_bit(shape, seed):
    (paths, states, steps, noises), random = shape, np.random.default_rng(seed)
    written = PathSet(
        random.normal(size=(paths, states)), random.standard_normal((paths, steps, noises), "f")
    )
    with scratch() as folder:
        write_paths(written, folder / "set.parquet")
        found = read_paths(folder / "set.parquet")
    np.testing.assert_array_equal(found.starts, written.starts, strict=True)
    np.testing.assert_array_equal(found.increments, written.increments, strict=True)


@given(st.text("=+-@ \t\rA1'\","))
def test_no_text_starts_like_a_formula(text):
    assert not as_cell(text).lstrip().startswith(tuple("=+-@")) and as_cell(text).endswith(text)


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    (file := tmp_path / "kept").write_text("whole")
    with pytest.raises(KeyboardInterrupt), atomically(file) as partial:
        partial.write_text("ha")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_json_has_no_nan():
    assert json.loads(to_json({"a": [float("nan"), -float("inf"), 1.5]})) == {"a": [None, None, 1.5]}
