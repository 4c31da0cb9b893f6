"""Sphinx's settings. The source folder is the repository's root, so that the pages' relative links work on the site."""

import importlib
import re
from pathlib import Path

from sphinx.ext.autodoc.mock import mock

import freshet

ROOT = Path(__file__).resolve().parents[1]

project = "Freshet"
author = copyright = "The Freshet developers"
release = freshet.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxcontrib.mermaid", "hawkmoth"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "*/README.md"]
exclude_patterns = [".*", "build", "dist", "shared", "src", "tests"]
default_role = "literal"
html_theme = "furo"
myst_heading_anchors = 3
myst_fence_as_directive = ["mermaid"]
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
hawkmoth_compiler = "cc"  # asked for the folders of the standard headers

# The site builds without torch. autodoc_mock_imports is not enough, since its mocks can't be used in `Tensor | None`.
with mock(["torch", "torch_sim"]):
    for name in ("Tensor", "device", "dtype"):
        setattr(importlib.import_module("torch"), name, type(name, (), {}))
    importlib.import_module("freshet.torch")
    importlib.import_module("freshet.torchsim")

SECTIONS = ("guide", "reference", "internals")


def navigation(index):
    """The sidebar: each folder's pages in the index's order, followed by any that the index does not list."""
    for section in SECTIONS:
        listed = dict.fromkeys(re.findall(rf"\]\(({section}/[\w-]+)\.\w+\)", index))
        yield section.title(), [*listed, f"{section}/*"] if unlisted(section, listed) else listed
    folders = [f"/{page.parent.name}/README" for page in sorted(ROOT.glob("[!.]*/README.md"))]
    yield "Project", ["Overview </README>", "/CHANGELOG", "/CONTRIBUTING", *folders]


def unlisted(section, listed):
    pages = (path for path in (ROOT / "docs" / section).iterdir() if path.suffix in (".md", ".rst"))
    return any(f"{section}/{page.stem}" not in listed for page in pages)


def adapt_page(app, name, source):
    """Keeps what only Sphinx needs out of the Markdown files."""
    text = source[0].replace("```lammps", "```bash")  # Pygments has no lexer for LAMMPS

    def unlink_folder(link):
        return link[1] if ((ROOT / name).parent / link[2]).is_dir() else link[0]

    text = re.sub(r"\[([^][]+)\]\(([\w./-]+)\)", unlink_folder, text)
    if name == root_doc:
        for caption, pages in navigation(text):
            text += "\n".join(["\n```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```\n"])
    source[0] = text


def with_doc_comments(header):
    """Hawkmoth shows only what follows a /** comment, so every declaration gets one, from its plain comment."""
    header = re.sub(r"^/\* ---- (.*) ---- \*/$", r"/** .. rubric:: \1 */", header, flags=re.MULTILINE)
    header = re.sub(r"^( +)(\w.*\S) +/\* (.*) \*/$", r"\1/* \3 */\n\1\2", header, flags=re.MULTILINE)
    header = re.sub(r"^( *)/\* ", r"\1/** ", header, flags=re.MULTILINE)
    # One enumerator to a line.
    header = re.sub(r"(?<=[{,]) (?=FRESHET_\w+ = )", "\n  ", header)
    declaration = r"(?<!\*/\n)^(?=(?:typedef|#define FRESHET_\w+ | {0,2}(?!extern)\w))"
    header = re.sub(declaration, "/** */\n", header, flags=re.MULTILINE)
    # Hawkmoth expects the delimiters on lines of their own.
    return re.sub(r"^( *)/\*\* ([^*].*?) \*/", r"\1/**\n\1 * \2\n\1 */", header, flags=re.MULTILINE | re.DOTALL)


def write_files(app, config):
    site = Path(app.outdir)
    site.mkdir(parents=True, exist_ok=True)
    for header in ROOT.glob("cpp/include/*.h"):
        (site / header.name).write_text(with_doc_comments(header.read_text()))
    config.hawkmoth_root = str(site)
    (site / "index.html").write_text(f'<meta http-equiv="refresh" content="0; url={root_doc}.html">\n')


def setup(app):
    app.connect("config-inited", write_files)
    app.connect("source-read", adapt_page)
