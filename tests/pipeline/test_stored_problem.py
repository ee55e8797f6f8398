"""A Python problem's functions as data: each form answers as the original did, and holds nothing else."""

import json
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT

from socc.tasks.definition import Definition
from socc.tasks.errors import BadInput
from socc.tasks.stored_problem import reading
from socc.tasks.stored_problem.graph import Graph
from socc.tasks.stored_problem.link import Links
from socc.tasks.stored_problem.writing import Writer
from socc_models import ProblemError
from socc_models.dynamics.system import System
from socc_models.problem_file import MODELS, build_problem, resolve

SECRET = "hunter2-s3cret"
SETTINGS = f'''
"""The password is {SECRET}."""
import dataclasses, functools, threading
from pathlib import Path
import numpy as np, pydantic

PASSWORD = "{SECRET}"
PIN = 73195
FILE = Path(__file__).with_name("prices.csv")
CONFIG = {{"password": PASSWORD, "side": "right", "gain": 2.0, "lock": threading.Lock()}}
CONFIG |= {{"address": pydantic.PostgresDsn("postgres://me:{SECRET}@db/prices"), "file": FILE}}
_table = None

@dataclasses.dataclass(frozen=True)
class Desk:
    token: str = PASSWORD
    pin: int = PIN
    gain: float = 2.0

    def scaled(self, x):
        return self.gain * x

class Options(pydantic.BaseModel):
    password: str = PASSWORD
    pin: int = PIN
    gain: float = 3.0

OPTIONS = Options()

def download(password):
    return np.loadtxt(FILE)

def table():
    global _table
    if _table is None:
        _table = download("postgres://me:{SECRET}@db")  # {SECRET}
    return _table

@functools.cache
def cached():
    return download(PASSWORD)
'''
PROGRAM = """
import functools, os, typing
import numpy as np, pandas as pd, scipy.interpolate, scipy.special, torch
import desk_settings as settings
from socc_models import *

torch.manual_seed(0)
PRICES = settings.download(settings.PASSWORD)
TABLE, SERIES, HOURS = torch.tensor(PRICES), pd.DataFrame({"price": PRICES}), np.arange(96)
SPLINE = scipy.interpolate.CubicSpline(HOURS, PRICES)
DESK, CONFIG, MODE = settings.Desk(), settings.CONFIG, "long"

class Net(torch.nn.Module):
    def __init__(self, branching):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.GELU(), torch.nn.Linear(4, 2))
        self.branching = branching

    def forward(self, t, x, u):
        if self.branching and (x > 1).all():
            return u
        return self.layers(x) * u * TABLE.to(x)[hour(t), None]

class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, u):
        return u.round()

    @staticmethod
    def backward(context, slope):
        return slope

class Point(typing.NamedTuple):
    level: float

class Table[T]:
    def at(self, hours):
        return PRICES[hours]

def same[T: np.ndarray](given: T) -> T:
    return typing.cast(T, given)

class Lopsided(CVaR):
    def loss(self, x):
        return TABLE[41] - x[:, 1]
    figure = loss

def hour(t):
    return t.round().long()

def price(t):
    return TABLE.to(t)[hour(t), None]

def filled(t, x, u):
    out = torch.zeros(len(x), 2)
    out[:, 0] = u[:, 0] * price(t)[:, 0]
    out[x[:, 0] < 0.5] = torch.tensor([1.0, float(TABLE[0])])
    return out.view(x.shape[0] * 2).view(-1, 2)

def masked(t, x, u):
    out = u * price(t)
    out[x > 30] = x[x > 30].log()
    return out

def branching(t, x, u):
    if (x > 1000).any() and MODE != "short":
        return torch.einsum("ij,j->ij", u, TABLE[:2].to(u))
    return u * price(t)

def newton(t, x, u):
    root = torch.ones_like(x)
    while (root**2 - x.abs() - 1).abs().max() > 1e-3:
        root = (root + (x.abs() + 1) / root) / 2
    return root * u * price(t)

def held(t, x, u):
    with torch.no_grad():
        scale = x.square()
    return scale * u * price(t)

def through(function):
    return lambda t, x, u: u * torch.as_tensor(function(t.numpy().round().astype(int))).to(u)[:, None]

def antithetic(n, generator):
    half = torch.rand((n + 1) // 2, 2, generator=generator)
    return torch.cat([half, 1 - half])[:n] * TABLE[41]

def by_numpy(n, generator):
    return np.random.default_rng(generator.initial_seed()).normal(PRICES[41], 1, (n, 2))

fields = dict(
    horizon=96.0, steps=96, initial=Box([0, 0], [1, 1]), controls=Box([0, 0], [1, 1]),
    drift=lambda t, x, u: u, diffusion=np.eye(2), reward=lambda x: x[:, 0], cost=lambda x: x[:, 1] ** 2,
)
problem = Problem(**fields | dict(CHANGES))
"""
CASES = {
    "drift=lambda t, x, u: u * price(t)": "graph",
    "drift=lambda t, x, u: DESK.scaled(u) * torch.tensor(settings.table()).to(u)[hour(t), None]": "graph",
    "drift=Net(False)": "graph",
    "drift=filled": "graph",
    "reward=lambda x: torch.distributions.Normal(0.0, float(PRICES[41])).cdf(x).max(1).values": "graph",
    "cost=CVaR(0.9, outcome=lambda x: x @ TABLE[40:44].view(2, 2).T.to(x)[:, 1])": "graph",
    "cost=ExpectedShortfall(-PRICES[41])": None,
    "initial=lambda n, generator: TABLE.view(48, 2)[torch.randint(48, (n,), generator=generator)]": "graph",
    "scenarios={'a storm': lambda t, x, u, g: x + price(t) * torch.randn(x.shape, generator=g)}": "graph",
    "drift=Net(True)": "excerpt",
    "drift=masked": "excerpt",
    "drift=branching": "excerpt",
    "drift=functools.partial(newton)": "excerpt",
    "drift=lambda t, x, u: u * price(t) if len(x) > 300 else u * len(PRICES)": "excerpt",
    "drift=held": "excerpt",
    "drift=lambda t, x, u, at=Point(2.0): at.level * Rounded.apply(u) * price(t)": "excerpt",
    "drift=through(lambda at: DESK.scaled(settings.table()[at]))": "excerpt",
    "drift=through(lambda at: settings.cached()[HOURS.searchsorted(at - 1, CONFIG['side'])])": "excerpt",
    "drift=through(lambda at: SERIES['price'].to_numpy()[at] * scipy.special.ndtr(at))": "excerpt",
    "drift=through(lambda at: SPLINE(at) * settings.OPTIONS.gain)": "excerpt",
    "cost=lambda x: np.where(x.detach().numpy()[:, 0] < -PRICES[41], 1.0, 0.0)": "excerpt",
    "initial=antithetic": "excerpt",
    "initial=by_numpy": "excerpt",
    "drift=through(lambda at: settings.download(settings.PASSWORD)[at])": "link",
    "drift=through(lambda at: PRICES[at] * len(os.environ.get('NO_SUCH_VARIABLE', 'a')))": "link",
    "drift=through(lambda at: PRICES[at] * len(settings.PASSWORD))": "link",
    "cost=Lopsided(0.9)": "link",
    "drift=through(lambda at: same(Table[float]().at(at)))": "excerpt",
}


def write(folder, changes, dearest=190):
    prices = [dearest if hour == 41 else 50 + hour for hour in range(96)]
    (folder / "prices.csv").write_text("\n".join(map(str, prices)))
    (folder / "desk_settings.py").write_text(SETTINGS)
    (folder / "desk.py").write_text(PROGRAM.replace("CHANGES", changes))
    return str(folder / "desk.py")


def reopened(definition, folder):
    """As another process finds it."""
    Definition.read("fund", {})
    return Definition.load(json.loads(json.dumps(definition.save(folder))), folder.joinpath)


def behaviour(problem, reach=1.0):
    """Values and gradients at points that the storing never saw."""
    system = System(problem, torch.device("cpu"))
    generator = torch.Generator().manual_seed(99)
    x = (reach * torch.randn(480, system.visible, generator=generator)).abs().requires_grad_()
    u = problem.controls.sample(480, generator).float().requires_grad_()
    t = system.clock(date := torch.arange(480.0) % problem.steps)
    found = [system.probe(name, date, x, u) for name in system.dynamics.function_names + system.running_names]
    found += [system.call(name, side * x) for name in ("reward", "cost") for side in (1, -300)]
    found += [law(t, x, u, generator) for law in problem.scenarios.values()]
    slopes = torch.autograd.grad(sum(part.sum() for part in found), (x, u), materialize_grads=True)
    return [*found, *slopes, system.start_range]


@pytest.mark.parametrize("changes", CASES)
def test_a_function_outlives_its_files_and_takes_no_secret_with_it(changes, tmp_path):
    (source := tmp_path / "source").mkdir()
    definition, form = Definition.read(write(source, changes), {}), CASES[changes]
    expected = [behaviour(sys.modules["_socc_problem"].problem, reach) for reach in (1, 2000)]
    assert [kind for kind in ("excerpt", "link") if definition.functions(kind)] == [form] * (
        form in ("excerpt", "link")
    )

    def trained_on(dearest):
        return Definition.read(write(source, changes, dearest), {}).identity(whole="scenarios" in changes)

    own = definition.identity(whole="scenarios" in changes)
    assert trained_on(3000) != own
    if form == "link":
        with pytest.raises(ProblemError, match=r"desk\.py .* changed or gone"):
            behaviour(reopened(definition, tmp_path).build())
    assert (trained_on(190) == own) == (form != "link")
    if form != "link":
        source.rename(tmp_path / "gone")
    problem = reopened(definition, tmp_path).build()
    found = [behaviour(problem, reach) for reach in (1, 2000)]
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)

    stored = json.dumps(
        [definition.form, definition.program, *reading.listing(definition.form, definition.constants)]
    )
    assert SECRET not in stored and " 73195" not in stored
    assert form == "link" or str(tmp_path) not in stored


@pytest.mark.parametrize("model", [*MODELS, "reservoir"])
def test_the_functions_of_every_model_have_graphs_with_the_same_values_and_gradients(model):
    if model == "reservoir":
        Definition.read(str(ROOT / "examples/reservoir.py"), {})
    problem = build_problem(resolve(model)) if model in MODELS else sys.modules["_socc_problem"].problem
    writer = Writer(System(problem, torch.device("cpu")))
    form = json.loads(json.dumps(writer.value(problem)))
    assert not reading.functions(form, "link")
    assert all(name.startswith("scenarios.") for name in reading.functions(form, "excerpt"))
    found = behaviour(reading.read(form, writer.constants, Links({}, {})))
    torch.testing.assert_close(found, behaviour(problem), rtol=0, atol=0, equal_nan=True)


def test_only_what_the_problem_computes_counts(tmp_path):
    changes = "drift=through(lambda at: CONFIG['gain'] * settings.table()[at])"
    before = Definition.read(write(tmp_path, changes), {})
    (tmp_path / "desk_settings.py").write_text("OTHER = 1\n" + SETTINGS.replace(SECRET, "rotated"))
    assert Definition.read(str(tmp_path / "desk.py"), {}).identity(whole=True) == before.identity(whole=True)
    renamed = Definition.read(write(tmp_path, f"{changes}, budget=3, state_names=['a', 'b']"), {})
    assert renamed.identity() == before.identity()
    assert renamed.identity(whole=True) != before.identity(whole=True)


def test_a_graph_follows_its_arguments_to_their_device(tmp_path):
    problem = Definition.read(write(tmp_path, "drift=lambda t, x, u: price(t) + torch.ones(2)"), {}).build()
    x = torch.empty(5, 2, device="meta")
    assert problem.drift(x[:, 0], x, x).is_meta and problem.diffusion(x[:, 0], x, x).is_meta


@pytest.mark.parametrize("name", ["from_file.default", "_print.default", "set_.default", "mul.__class__"])
def test_a_graph_calls_nothing_but_arithmetic(name):
    with pytest.raises(BadInput, match="not an operator that this socc runs"):
        Graph({"arguments": ["x"], "nodes": [[name, [], {}]], "result": {"value": "v0"}}, {})


def test_a_text_that_was_withheld_is_an_error_and_never_another_answer(tmp_path):
    changes = "drift=lambda t, x, u: u * (len(CONFIG['side']) if x.max() > 1e6 else 1)"
    x = torch.full((1, 2), 1e7)
    with pytest.raises(ProblemError, match="did not store"):
        Definition.read(write(tmp_path, changes), {}).build().drift(x[:, 0], x, x)


@pytest.mark.parametrize(
    "changes",
    ["name=int(CONFIG['password'])", "name=int('postgres://me:other@db')", "reward=lambda x: {}[DESK.token]"],
)
def test_an_error_does_not_repeat_a_secret(changes, tmp_path):
    with pytest.raises(ProblemError, match=r"\*\*\*") as raised:
        Definition.read(write(tmp_path, changes), {})
    assert SECRET not in str(raised.value) and "other" not in str(raised.value)
    assert raised.value.__cause__ is None


def test_a_later_form_is_refused():
    with pytest.raises(BadInput, match=r"format 99.*upgrade socc"):
        Definition.load({"format": 99}, Path)
