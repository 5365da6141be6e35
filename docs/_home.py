"""A MkDocs hook that makes the README the site's first page."""

from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    readme = (Path(config.docs_dir).parent / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files
