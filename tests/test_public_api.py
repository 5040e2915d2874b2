"""public_api.txt pins the names and arguments that the docs show.

Run this file to write it anew. Whatever it loses needs an upgrade step in the changelog.
"""

import importlib
import inspect
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = [
    "",
    ".metrics",
    ".explainers",
    ".nn",
    ".inspection",
    ".model_selection",
    ".paper",
    ".report",
    ".export",
]
# Users get these from a function, and never call their constructors.
RESULTS = ("Explanation", "NumericView", "Report")


def public_objects():
    for package in PACKAGES:
        module = importlib.import_module(f"sklearn_pear{package}")
        for name in module.__all__:
            member = getattr(module, name)
            yield f"{module.__name__}.{name}", member
            for method, function in inspect.getmembers(member, callable):
                if inspect.isclass(member) and is_shown(name, method, function):
                    yield f"{module.__name__}.{name}.{method}", function


def is_shown(owner, method, function):
    is_ours = str(getattr(function, "__module__", "")).startswith("sklearn_pear")
    is_override = method == "attribute" and owner != "Explainer"
    is_hook = method == "get_metadata_routing"
    return is_ours and not (method.startswith("_") or is_override or is_hook)


def describe(name, member):
    if name.rpartition(".")[2] in RESULTS:
        return name
    signature = inspect.signature(member)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return f"{name}{inspect.Signature(plain)}"


def test_names_and_arguments_are_pinned():
    pinned = PINNED.read_text().splitlines()
    assert [describe(*entry) for entry in public_objects()] == pinned


@pytest.mark.parametrize("package", PACKAGES)
def test_nothing_else_is_exposed(package):
    module = importlib.import_module(f"sklearn_pear{package}")
    visible = {name for name in vars(module) if not name.startswith("_")}
    assert visible - {each.lstrip(".") for each in PACKAGES} == set(module.__all__)


def test_docstrings_list_the_real_parameters():
    for name, member in public_objects():
        sections = NumpyDocString(inspect.getdoc(member) or "")
        is_ready_scorer = not hasattr(member, "__qualname__")
        if is_ready_scorer:
            continue
        entries = sections["Attributes" if name.endswith(".Explanation") else "Parameters"]
        documented = [each.strip(" *") for entry in entries for each in entry.name.split(",")]
        assert documented == [
            each for each in inspect.signature(member).parameters if each != "self"
        ], name


if __name__ == "__main__":
    PINNED.write_text("".join(f"{describe(*entry)}\n" for entry in public_objects()))
