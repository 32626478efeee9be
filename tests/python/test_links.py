"""The manual's links lead somewhere, and its index lists every page."""

import re
from pathlib import Path

import pytest
from evaluate_tool import ROOT

INDEX = ROOT / "docs/README.md"
PAGES = sorted((ROOT / "docs").glob("*/*.md"))


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", INDEX, *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_link_and_anchor_resolves(page: Path) -> None:
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


@pytest.mark.parametrize("index", [ROOT / "README.md", INDEX], ids=["readme", "index"])
def test_every_page_is_listed(index: Path) -> None:
    assert PAGES and set(PAGES) <= {path for path, _ in links(index)}
