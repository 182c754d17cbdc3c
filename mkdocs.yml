site_name: bayesirt
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - data.md
  - models.md
  - formulas.md
  - priors.md
  - mixtures.md
  - ordinal.md
  - formats.md
  - traits.md
  - scales.md
  - results.md
  - diagnostics.md
  - checks.md
  - pymc.md
  - command-line.md
  - studies.md
  - paper-2003.md
  - paper-2000.md
  - coming-from-r.md
  - limitations.md
  - validation.md
  - performance.md
  - internals.md
  - api.md
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            filters: ["!^_"]
