"""import-linter looks for cycles among siblings. This also finds those through a package's `__init__`."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_any_chain():
    graph = grimp.build_graph("socc_models", "socc.flows", "socc.tasks", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()  # raises a CycleError that lists the chain
