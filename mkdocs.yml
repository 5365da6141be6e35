site_name: named_axis
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
hooks: [docs/_root_pages.py]
exclude_docs: "*.py*"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options: { returns_multiple_items: false }
            docstring_section_style: list
            extensions: [docs/_reference.py]
            heading_level: 2
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            merge_init_into_class: true
            filters: ["!^_", "^__call__$", "^__getitem__$"]
nav:
  - index.md
  - tutorial.md
  - recipes.md
  - Guide: [tensors.md, transforms.md, ops.md, functions.md, linalg.md, fourier.md, losses.md, distributions.md, semirings.md, recording.md]
  - Finding mistakes: [checking.md, debugging.md, exploring.md, limits.md]
  - Models: [flax.md, language-models.md, porting.md, checkpoints.md, sharding.md, serving.md]
  - PyTorch: [from-pytorch.md, departures.md]
  - Speed: [performance.md, devices.md]
  - Reference:
      - reference/ops.md
      - reference/tensor.md
      - reference/named_axis.md
      - reference/distributions.md
      - reference/fft.md
      - reference/linalg.md
      - reference/losses.md
      - reference/nn.md
      - reference/semirings.md
      - reference/special.md
      - reference/testing.md
      - reference/typing.md
  - architecture.md
  - contributing.md
  - CHANGELOG.md
