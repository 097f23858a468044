"""Imports run from higher layers to lower ones, as CONTRIBUTING.md describes."""

import ast
import graphlib
from importlib.util import resolve_name

from tests.helpers.paths import ROOT

LAYERS = [
    ["mlrisk_kernels"],
    ["_typing", "version"],
    ["backends", "parallel", "validation"],
    ["data"],
    ["model"],
    ["calibration"],
    ["fitting", "optimization", "connectedness", "reporting"],
    ["estimators", "production", "backtesting"],
    ["experiments", "adapters"],
    ["cli"],
    ["gpu_mlrisk", "__main__"],
]
LAYER_INDEX = {package: index for index, layer in enumerate(LAYERS) for package in layer}


def build_import_graph():
    """Map each module to those that it imports, in functions and under TYPE_CHECKING too."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for package in (ROOT / "gpu_mlrisk", ROOT / "kernels/mlrisk_kernels")
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        imports = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imports |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                members = (f"{base}.{alias.name}" for alias in node.names)
                imports |= {member if member in modules else base for member in members}
        graph[name.removesuffix(".__init__")] = imports & modules
    return graph


def get_package(module):
    return module.removeprefix("gpu_mlrisk.").partition(".")[0]


def test_packages_import_only_lower_layers():
    graph = build_import_graph()
    assert "gpu_mlrisk.model.risk_model" in graph["gpu_mlrisk.optimization.portfolios"]
    violations = [
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if get_package(module) != get_package(imported)
        and LAYER_INDEX[get_package(imported)] >= LAYER_INDEX[get_package(module)]
    ]
    assert not violations


def test_modules_have_no_import_cycle():
    graph = build_import_graph()
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)
