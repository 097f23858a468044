"""The manual's examples run, its links resolve, and the API reference is complete."""

import inspect
import re
import shlex

import pandas as pd
import pytest

import gpu_mlrisk
from gpu_mlrisk.cli.main import main
from tests.helpers.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE_BLOCK = re.compile(r"(?s)```(python|sh)\n(.*?)```")
REQUIRED_LIBRARIES = {"integrations": ["skfolio", "pypfopt", "riskfolio", "cvxportfolio"]}


def list_examples(page):
    """Leave out set-up commands, benchmarks, and commands on the real data, which is $DATA."""
    examples = []
    for language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            examples.append((language, code))
        else:
            lines = [line for line in code.splitlines() if "$DATA" not in line]
            examples += [("sh", line) for line in lines if re.match("gpu-mlrisk (?!bench)", line)]
    return examples


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    for library in REQUIRED_LIBRARIES.get(page.stem, ()):
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    # The files and variables that the pages assume the reader has.
    returns = gpu_mlrisk.simulate_market(60, 60).returns
    returns.index = pd.bdate_range(end="2024-07-05", periods=60, name="date")
    (100 * (1 + returns).cumprod()).to_csv("prices.csv")
    (100 * returns).to_parquet("returns.parquet")
    namespace = {}
    if page.stem == "data":
        namespace["read_returns"] = gpu_mlrisk.read_returns
    if page.stem == "backends":
        client = request.getfixturevalue("client")
        monkeypatch.setattr("distributed.Client", lambda address: client)
        namespace |= {"returns": returns, "month_ends": ["2024-05-31", "2024-06-28"]}
    for language, code in list_examples(page):
        if language == "python":
            exec(code, namespace)
        else:
            assert main(shlex.split(code, comments=True)[1:]) == 0, code


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / (file or page.name)).read_text("utf-8", errors="replace")
        headings = [re.sub(r"[^\w -]", "", h).lower() for h in re.findall(r"(?m)^#+ (.*)", text)]
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings], anchor


@pytest.mark.parametrize("name", [name for name in gpu_mlrisk.__all__ if name != "__version__"])
def test_public_name_is_in_reference_with_parameters_and_returns(name):
    assert f"   {name}\n" in (ROOT / "docs/reference.rst").read_text("utf-8")
    public = getattr(gpu_mlrisk, name)
    assert public.__doc__
    members = inspect.getmembers(public) if inspect.isclass(public) else [(name, public)]
    for member_name, member in members:
        is_ours = callable(member) and str(getattr(member, "__module__", "")).startswith(
            "gpu_mlrisk"
        )
        if member_name.startswith("_") or not is_ours:
            continue
        docstring, signature = inspect.getdoc(member) or "", inspect.signature(member)
        documented = re.findall(r"\w+", " ".join(re.findall(r"(?m)^[\w*\\, ]+(?= :|$)", docstring)))
        assert set(signature.parameters) - {"self"} <= set(documented), member_name
        assert signature.return_annotation is None or re.search(
            r"(Returns|Yields)\n-+", docstring
        ), member_name
