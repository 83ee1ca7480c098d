# `make docs` builds the manual into site/. docs/site/ has the hooks that add the reference.
site_name: hama-ops
site_description: Large matrix and graph jobs on Dask
use_directory_urls: false  # so that the site also opens from a folder
strict: true
exclude_docs: /site/*.py
not_in_nav: |
  /examples/
  /dags/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing is loaded from other hosts
  icon:
    logo: material/grid
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - toc.follow
extra_css: [site/style.css]
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [docs/site/hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/site/reference.py:Docstrings]
            line_length: 76
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - start.md
  - Guides:
      - guide-simulation.md
      - guide-data.md
      - guide-cluster.md
  - Manual:
      - matrices.md
      - solvers.md
      - factorisations.md
      - graphs.md
      - networkx.md
      - tables.md
      - programs.md
      - formats.md
      - storage.md
      - airflow.md
      - cluster.md
      - faults.md
      - engines.md
  - Reference:
      - reference/workspace.md
      - reference/matrices.md
      - reference/solvers.md
      - reference/factorisations.md
      - reference/mining.md
      - reference/graphs.md
      - reference/algorithms.md
      - reference/programs.md
      - reference/plans.md
      - reference/storage.md
      - reference/errors.md
      - reference/airflow.md
      - reference/commands.md
  - The project:
      - benchmarks.md
      - architecture.md
      - recovery.md
      - stored-format.md
      - contributing.md
      - changelog.md
