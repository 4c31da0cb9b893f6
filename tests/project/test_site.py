"""The manual builds as a site with no warning, and its generated reference is complete."""

import re
import subprocess
import sys

import pytest
from folders import ROOT

import freshet


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", "docs", ".", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return folder / "docs"


def test_the_site_has_every_public_name_and_page_and_the_diagram(site):
    python = (site / "reference/python.html").read_text()
    assert set(freshet.__all__) <= set(re.findall(r'id="freshet\.(\w+)"', python))

    installed = re.findall(r"include/freshet\w*\.h", (ROOT / "cpp/CMakeLists.txt").read_text())
    headers = "".join((ROOT / "cpp" / path).read_text() for path in installed)
    assert "freshet_halo_create" in headers
    names = set(re.findall(r"\b(?:freshet|FRESHET)_\w+", headers))
    names -= {"FRESHET_ISA", *re.findall(r"#ifndef (FRESHET\w*_H)\b", headers)}
    assert names <= set(re.findall(r'id="c\.(?:\w+\.)?(\w+)"', (site / "reference/c.html").read_text()))

    diagram = (site / "internals/force-call.html").read_text()
    assert 'class="mermaid"' in diagram
    sidebar = set(re.findall(r'href="(?:\.\./\w+/)?([\w-]+)\.html"', diagram)) | {"force-call"}
    assert {page.stem for page in ROOT.glob("docs/*/*.md")} <= sidebar
