"""A MkDocs hook that adds the pages at the repository's root to the site."""

from pathlib import Path

from mkdocs.structure.files import File

PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}


def on_files(files, config):
    for source, page in PAGES.items():
        text = (Path(config.docs_dir).parent / source).read_text(encoding="utf-8")
        files.append(File.generated(config, page, content=text.replace("](docs/", "](")))
    return files
