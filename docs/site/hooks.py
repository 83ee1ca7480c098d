"""MkDocs hooks: add the reference, and the files outside docs/ that its pages link to."""

from __future__ import annotations

import os
import posixpath
import re
import tempfile
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
# Where each is in the repository, and on the site.
OUTSIDE = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    **{
        str(path.relative_to(ROOT)): str(path.relative_to(ROOT).with_suffix(".md"))
        for folder in ("dags", "examples")
        for path in (ROOT / folder).rglob("*.py")
    },
}
SOURCE_OF = {page: source for source, page in OUTSIDE.items()}

# Importing Airflow writes its settings, which must not land in the user's own Airflow home.
_airflow_home = tempfile.TemporaryDirectory()
os.environ["AIRFLOW_HOME"] = _airflow_home.name


def on_files(files: Files, config: Any) -> Files:
    from docs.site import reference

    pages = reference.pages()
    for source, page in OUTSIDE.items():
        text = (ROOT / source).read_text()
        pages[page] = text if source.endswith(".md") else f"# {source}\n\n````python\n{text}````\n"
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written to work in the repository. Point them at the same pages of the site."""
    here = page.file.src_uri
    folder = posixpath.dirname(SOURCE_OF.get(here, f"docs/{here}"))

    def moved(link: re.Match[str]) -> str:
        source = posixpath.normpath(posixpath.join(folder, link[0]))
        target = OUTSIDE.get(source, source.removeprefix("docs/"))
        return posixpath.relpath(target, posixpath.dirname(here) or ".")

    return re.sub(r"(?<=\]\()[\w./-]+\.(?:md|py|png)(?=[)#])", moved, markdown)


def on_page_content(html: str, **_: Any) -> str:
    """A browser would break a line after the hyphens of a flag."""
    return re.sub(r"<code>(?=--[\w-]+</code>)", '<code class="flag">', html)
