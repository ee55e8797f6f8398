"""socc installed from a wheel and from a git URL, in environments that borrow only its dependencies."""

import ast
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions

import pytest
from harness import ALL, BRIEFLY, ROOT, Project, dead_proxy, fetch, finish, ran

PACKAGES = {"flows": "socc/flows", "tasks": "socc/tasks", "socc_models": "socc_models"}
OFFLINE = ("--quiet", "--no-deps", "--no-build-isolation", "--no-index")


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "LICENSE", "README.md"):
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "socc"]):
        call(*git, *words)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    call(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        *OFFLINE,
        "-w",
        folder := tmp_path_factory.mktemp("dist"),
        checkout,
    )
    return next(folder.iterdir())


def installed(requirement, folder):
    """A project with its own tasks.py and flows.py, and a new environment."""
    venv.create(folder / "env")
    (site,) = (folder / "env").glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(folder / "env/bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement)
    project = Project(folder / "project", folder / "env/bin/socc", PYTHONPATH="")
    for name in ("tasks", "flows"):
        (project.folder / f"{name}.py").write_text("raise SystemExit('this is the user\\'s own file')")
    where = call(folder / "env/bin/python", "-c", "import socc.flows as f; print(f.__file__)", cwd=folder)
    assert where.startswith(str(site))
    return project


def test_the_wheel_holds_every_source_file_and_claims_two_names(checkout, wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {
        f"{target}/{path.relative_to(checkout / name)}"
        for name, target in PACKAGES.items()
        for path in (checkout / name).rglob("*.*")
    }


def test_every_import_is_a_declared_dependency():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {re.split("[<>=]", line)[0] for line in declared} | {"socc"}
    imported = set()
    for path in (path for name in PACKAGES for path in (ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            imported |= {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
            imported |= {node.module} if isinstance(node, ast.ImportFrom) and not node.level else set()
    owners = packages_distributions()
    for module in {name.partition(".")[0] for name in imported} - {
        *sys.stdlib_module_names,
        "socc",
        "socc_models",
    }:
        assert names & {owner.lower().replace("_", "-") for owner in owners[module]}, module


def test_an_install_from_a_git_url_solves_behind_a_proxy(checkout, tmp_path):
    project = installed(f"git+{checkout.as_uri()}", tmp_path)
    assert ran(project.json("solve", "fund", *BRIEFLY, "--budget", 1, **dead_proxy())) == ALL


def test_a_schedule_fires_from_a_wheel_and_reads_the_problem_each_time(wheel, tmp_path):
    project = installed(wheel, tmp_path)
    prices = (ROOT / "examples/prices.csv").read_text("utf-8").splitlines(keepends=True)
    (project.folder / "prices.csv").write_text("".join(prices[:-24]), "utf-8")
    (project.folder / "fund.toml").write_text(
        'model = "fund"\nprices = "prices.csv"\nsteps = 2\nbudget = 5\n'
    )
    process = project.start("schedule", "fund.toml", "--every", "5s", *BRIEFLY, **dead_proxy())

    def firing():
        line = next((line for line in process.stdout if not re.search("Warning: |overdue", line)), "")
        assert "a new mandate" in line, line or process.stderr.read()
        return line.split("; ")[-1].strip()

    try:
        announced = [process.stdout.readline() for _ in range(3)]
        assert b"<html" in fetch(announced[1].removeprefix("Prefect UI: ").strip()).lower()
        assert [firing(), firing()] == ["0 of 7 stages reused", "7 of 7 stages reused"]
        (project.folder / "prices.csv").write_text("".join(prices), "utf-8")
        assert any(firing() == "0 of 7 stages reused" for _ in range(2))
        process.send_signal(signal.SIGTERM)
        finish(process)
        assert not project.processes()
        assert "RUNNING" not in {status for _, status in project.rows()}
        assert len(project.rows("SELECT value FROM tags WHERE key = 'socc.warnings'")) >= 3
    finally:
        project.stop_everything()
