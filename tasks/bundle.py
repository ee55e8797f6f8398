"""The code that a published model carries, and the libraries that it needs.

The copies are packages named for their contents. So a model runs its own solver beside any installed socc or
any other model, and importing it changes nothing in its host.
"""

import re
from pathlib import Path

import socc_models
from socc.tasks.definition import Definition
from socc.tasks.files import digest_of
from socc.tasks.libraries import third_party, versions

TASKS, SOLVER = Path(__file__).parent, Path(socc_models.__file__).parent
ENTRY = "policy"
IMPORT = re.compile(r"^ *(?:from ([\w.]+) import \(?([\w, ]*)|import ([\w.]+)(?: as \w+)?$)", re.MULTILINE)
OWN_IMPORT = re.compile(r"^( *from socc)[._](tasks|models)\b", re.MULTILINE)


def write_code(folder: Path) -> str:
    """Write the packages into the folder, and return the name of the module that loads a policy."""
    texts = _texts()
    suffix = digest_of(texts)[:12]
    for name, text in texts.items():
        package, _, rest = name.partition("/")
        (file := folder / f"{package}_{suffix}" / rest).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(OWN_IMPORT.sub(rf"\1_\2_{suffix}", text), encoding="utf-8")
    return f"socc_tasks_{suffix}.{ENTRY}"


def requirements(definition: Definition) -> list[str]:
    """A problem's own libraries count only where it is stored as code; a graph needs none of them."""
    ours = [found[0] or found[2] for text in _texts().values() for found in IMPORT.findall(text)]
    code = [definition.program, *definition.functions("excerpt").values()]
    theirs = [name for part in code for name in part.get("libraries", ())]
    modules = {"mlflow", *(["socc"] if definition.program else [])} | third_party(ours + theirs)
    return [f"{name}=={version}" for name, version in versions(modules).items()]


def _texts() -> dict[str, str]:
    """All of the solver, and the modules here that the entry imports, directly or not."""
    texts = {
        f"socc_models/{file.relative_to(SOLVER)}": file.read_text("utf-8") for file in SOLVER.rglob("*.py")
    }
    waiting = [f"socc.tasks.{ENTRY}"]
    while waiting:
        file = TASKS.joinpath(*waiting.pop().split(".")[2:]).with_suffix(".py")
        if file.is_relative_to(TASKS) and file.is_file():
            name = f"socc_tasks/{file.relative_to(TASKS)}"
            if name not in texts:
                texts[name] = file.read_text("utf-8")
                texts[f"{name.rpartition('/')[0]}/__init__.py"] = ""  # socc's own sets variables
                for module, names, _ in IMPORT.findall(texts[name]):
                    inside = [module, *(f"{module}.{part}" for part in re.findall(r"\w+", names))]
                    waiting += inside if module.startswith("socc.tasks") else []
    return texts
