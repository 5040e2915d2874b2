"""The public names and their arguments are permanent. public_api.txt may only gain.

Run this file to write it anew.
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


def public_objects():
    for package in PACKAGES:
        module = importlib.import_module(f"sklearn_pear{package}")
        for name in module.__all__:
            member = getattr(module, name)
            yield f"{module.__name__}.{name}", member
            for method, function in inspect.getmembers(member, inspect.isroutine):
                is_ours = str(getattr(function, "__module__", "")).startswith("sklearn_pear")
                if inspect.isclass(member) and is_ours and not method.startswith("_"):
                    yield f"{module.__name__}.{name}.{method}", function


def describe(name, member):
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
        is_override = name.endswith(".attribute") and ".Explainer." not in name
        if is_ready_scorer or is_override:
            continue
        entries = sections["Attributes" if name.endswith(".Explanation") else "Parameters"]
        documented = [each.strip(" *") for entry in entries for each in entry.name.split(",")]
        assert documented == [
            each for each in inspect.signature(member).parameters if each != "self"
        ], name


if __name__ == "__main__":
    PINNED.write_text("".join(f"{describe(*entry)}\n" for entry in public_objects()))
