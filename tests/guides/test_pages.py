"""What the README and the pages under docs/ say of other files."""

import re

from tests.guides.page import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_readme_shows_the_example_that_is_tested():
    blocks = re.findall(r"^```python\n(.*?)^```", PAGES[0].read_text(), re.DOTALL | re.MULTILINE)

    assert blocks == [(ROOT / "examples" / "embedded.py").read_text()]


def test_every_relative_link_leads_to_a_file_and_a_heading_that_exist():
    links = [(page, link) for page in PAGES for link in relative_links(page)]

    broken = [f"{p.relative_to(ROOT)}: {link}" for p, link in links if not resolves(p, link)]

    assert links
    assert broken == []
