"""What a stored function does beyond its trial calls: files, libraries, secrets and subclasses."""

import json
import sys
import traceback
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from harness import TINY
from safetensors.torch import save_file

from socc.tasks import sources, stages
from socc.tasks.credentials import without_credentials
from socc.tasks.definition import Definition
from socc.tasks.errors import one_line
from socc.tasks.masking import masked
from socc.tasks.request import Request
from socc.tasks.store import Store
from socc_models import ProblemError
from socc_models.dynamics.system import System

SECRET = "hunter2-s3cret"
PROGRAM = """
import functools, os
from pathlib import Path
import numpy as np, pyarrow.csv, safetensors.numpy, torch
from socc_models import *

HERE, CHANGES = Path(__file__).parent, {{}}
{top}

def price(t, x):
    date, far = int(t[0]), bool(x.max() > 1e6)
    {body}

problem = Problem(**dict(
    horizon=96.0, steps=96, initial=Box([0], [1]), controls=Box([0], [1]), drift=lambda t, x, u: u,
    diffusion=[[0.1]], reward=lambda x: x[:, 0], cost=lambda x: x[:, 0] ** 2,
    running_reward=lambda t, x, u: price(t, x) * u[:, 0],
) | CHANGES)
"""
CACHING = """
PEAKS = {}
def peak(hours):
    if hours not in PEAKS:
        PEAKS[hours] = float(np.loadtxt(str(hours)))
    return PEAKS[hours]
"""


@pytest.fixture(autouse=True)
def in_the_problems_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read(body="return 1.0", top=""):
        (tmp_path / "desk.py").write_text(PROGRAM.format(top=top, body=body))
        return Definition.read(str(tmp_path / "desk.py"), {})

    return read


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs the package `pricing`, as a new process would find it."""
    site = tmp_path / "site"
    (site / "pricing").mkdir(parents=True)
    (site / "pricing.dist-info").mkdir()
    sources.INSTALLED.append(site)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("pricing", "pricing.peaks"):
            sys.modules.pop(name, None)

    def install(version="1.0", more=""):
        forget()
        (site / "pricing/__init__.py").write_text(f"FEE = 1.0\ndef net(gross): return gross - FEE\n{more}")
        (site / "pricing/peaks.py").write_text("def highest(): return 190.0")
        (site / "pricing.dist-info/METADATA").write_text(f"Name: pricing\nVersion: {version}\n")

    install()
    yield install
    forget()
    sources.INSTALLED.remove(site)


def reopened(definition, folder):
    return Definition.load(json.loads(json.dumps(definition.save(folder))), folder.joinpath)._build()


def price(problem, date=0.0, state=0.5):
    return float(problem.running_reward(torch.tensor([date]), torch.tensor([[state]]), torch.ones(1, 1)))


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("return float(np.loadtxt('peak.csv', skiprows=1)) if date == 41 else 50.0", ""),
        ("return float(np.loadtxt(PEAK, skiprows=1)) if date == 41 else 50.0", "PEAK = HERE / 'peak.csv'"),
        ("return float(np.loadtxt(HERE / 'peak.csv', skiprows=1)) if far else 50.0", ""),
        ("return pyarrow.csv.read_csv(PEAK)[0][0].as_py()", "PEAK = HERE / 'peak.csv'"),
        ("return pyarrow.csv.read_csv(f'{HERE}/peak.csv')[0][0].as_py()", ""),
        ("return float(safetensors.numpy.load_file(PEAK)['peak'])", "PEAK = 'weights'"),
    ],
)
def test_a_function_that_may_read_a_file_is_linked(read, tmp_path, body, top):
    def write(peak):
        (tmp_path / "peak.csv").write_text(f"peak\n{peak}\n")
        save_file({"peak": torch.tensor(peak)}, tmp_path / "weights")

    write(190.0)
    definition = read(body, top)
    assert list(definition.functions("link")) == ["running_reward"]
    assert price(reopened(definition, tmp_path), 41.0, 1e7) == 190
    write(3000.0)
    with pytest.raises(ProblemError, match="changed or gone"):
        price(reopened(definition, tmp_path), 41.0, 1e7)


def test_an_excerpt_that_is_heard_reading_fails_every_time(read, tmp_path):
    (tmp_path / "96").write_text("190")
    problem = read("return peak(96) if far else 50.0", CACHING).build()
    assert price(problem) == 50
    for _ in range(2):
        with pytest.raises(ProblemError, match=r"it read .*96, which no trial call did"):
            price(problem, state=1e7)


def test_a_library_may_read_as_an_excerpt_imports_it(read, install, tmp_path):
    definition = read("if far: import pricing.peaks\n    return 50.0", "import pricing")
    install()
    (tmp_path / "site/pricing/peaks.py").write_text("open('user.ini').close()")
    (tmp_path / "user.ini").touch()
    assert definition.functions("excerpt") and price(reopened(definition, tmp_path), state=1e7) == 50


@pytest.mark.parametrize(
    "body",
    [
        "return pricing.net(50.0)",
        "return pricing.net(50.0) if date == 41 else 50.0",
        "return pricing.FEE if far else 50.0",
    ],
)
def test_a_librarys_numbers_and_version_are_part_of_the_identity(read, install, body):
    def identity(fee=2.0):
        definition = read(body, f"import pricing; pricing.FEE = {fee}")
        assert definition.functions("excerpt")
        return definition.identity()

    before = identity()
    assert identity(fee=3.0) != before
    install()
    assert identity() == before
    install("1.1")
    assert identity() != before


def test_an_excerpt_refuses_a_library_that_answers_differently(read, install, tmp_path):
    definition = read("return pricing.net(50.0)", "import pricing; pricing.FEE = 2.0")
    assert price(reopened(definition, tmp_path)) == 48
    install()
    with pytest.raises(ProblemError, match=r"answers differently .* pricing 1\.0"):
        price(reopened(definition, tmp_path))


@pytest.mark.parametrize(
    ("top", "peak"),
    [
        ("lazy from pricing.peaks import highest", "highest()"),
        ("lazy import pricing.peaks", "pricing.peaks.highest()"),
        ("import pricing.peaks", "pricing.peaks.highest()"),
        ("lazy from scipy.special import ndtr", "380 * float(ndtr(0))"),
        ("lazy import seasons", "seasons.PEAK"),
    ],
)
def test_an_import_that_no_trial_call_used_is_there_later(read, install, tmp_path, top, peak):
    (tmp_path / "seasons.py").write_text("PEAK = 190.0")
    definition = read(f"return {peak} if far else 50.0", top)
    install()
    (tmp_path / "seasons.py").unlink()
    assert definition.functions("excerpt") and price(reopened(definition, tmp_path), state=1e7) == 190


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("return download(user='me', password='S')", ""),
        ("return download('me', 'S')", ""),
        ("user, password = 'me', b'S'; return download(user, password)", ""),
        ("return download(**{'user': 'me', 'password': 'S'})", ""),
        ("return download('me', {}.get('token', 'S'))", ""),
        ("return mine('me')", "mine = functools.partial(download, password='S')"),
        ("return mine()", "def mine(pwd='S'): return download('me', pwd)"),
        ("return mine()", "mine = (lambda token: lambda: download('me', token))('S')"),
    ],
)
def test_a_password_that_the_code_spells_is_not_stored(read, tmp_path, body, top):
    for answer in ("len(password)", "14"):
        download = f"def download(user, password): return {answer}\n"
        definition = read(*(text.replace("'S'", repr(SECRET)) for text in (body, download + top)))
        assert SECRET not in json.dumps(definition.save(tmp_path))
        assert price(reopened(definition, tmp_path)) == 14


def test_a_password_that_changes_no_answer_needs_no_link(read):
    assert not read(f"return download(password={SECRET!r})", "def download(password): return 1.0").program


@pytest.mark.parametrize(
    "override",
    [
        "figure = staticmethod(lambda x: 7 - x[:, 0])",
        "figure = classmethod(lambda cls, x: 7 - x[:, 0])",
        "figure = functools.cached_property(lambda self: lambda x: 7 - x[:, 0])",
        "figure = functools.partialmethod(lambda self, at, x: at - x[:, 0], 7)",
        "def __post_init__(self): object.__setattr__(self, 'figure', lambda x: 7 - x[:, 0])",
    ],
)
def test_a_subclass_keeps_its_override(read, tmp_path, override):
    definition = read(top=f"class Mine(CVaR):\n    {override}\nCHANGES = dict(cost=Mine(0.9))")
    assert float(reopened(definition, tmp_path).cost.figure(torch.ones(1, 1))) == 6


def test_a_subclass_that_changes_nothing_is_stored(read):
    assert not read(top="class Mine(CVaR):\n    desk = 'rates'\nCHANGES = dict(cost=Mine(0.9))").program


@pytest.mark.parametrize(
    ("body", "top"),
    [
        ("raise RuntimeError(f'cannot reach https://me:{PASSWORD}@feed/prices')", f"PASSWORD = {SECRET!r}"),
        ("raise KeyError(PASSWORD)", f"PASSWORD = {SECRET!r}"),
        (f"log_in(password={SECRET!r})", "def log_in(password): raise OSError(f'{password} is wrong')"),
    ],
)
def test_an_error_in_a_stage_reaches_neither_prefect_nor_the_run_with_its_secret(
    read, monkeypatch, body, top
):
    read(f"if os.path.exists('down'): {body}\n    return 1.0", top)
    request, store = Request.new("desk.py", overrides=TINY), MagicMock()
    store.failing = lambda run_id: Store.failing(store, run_id)
    store.fail = lambda run_id, error: Store.fail(store, run_id, error)
    Path("down").touch()

    def directly(name, problem, *rest):
        price(problem)

    def as_the_solver_does(name, problem, *rest):
        x = torch.ones(1, 1)
        System(problem, torch.device("cpu")).call("running_reward", x[0], x, x)

    for run_stage, kind in ((directly, RuntimeError), (as_the_solver_does, ProblemError)):
        monkeypatch.setattr(stages, "run_stage", run_stage)
        with pytest.raises(kind, match=r"\*\*\*") as raised:
            stages._run("control", store, "solve", request, {}, "cpu")
        tag = store.log.call_args.kwargs["tags"]["socc.error"]
        assert "***" in tag and SECRET not in tag + "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("kind", [ProblemError, ConnectionError, KeyError])
def test_the_line_that_a_user_sees_has_no_secret(kind, monkeypatch):
    monkeypatch.setenv("FEED_TOKEN", SECRET)
    line = one_line(kind(f"https://me:other@feed refused {SECRET}"))
    assert "https://***@feed refused ***" in line


@pytest.mark.parametrize("name", ["token", "pwd", "sslpassword", "api-key", "dbpass", "client_secret"])
def test_an_address_and_a_message_lose_the_same_options(name):
    address = f"https://feed/?{name}={SECRET}&day=3"
    assert without_credentials(address) == "https://feed/?day=3"
    assert masked(address) == f"https://feed/?{name}=***&day=3"


def test_ordinary_variables_are_no_secrets(monkeypatch):
    monkeypatch.setenv("PWD", "/home/me")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    assert masked(message := "/home/me/desk.py: bypass=false") == message
