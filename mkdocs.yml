# Zensical reads this file: `zensical serve` shows the manual, and `zensical build --strict` writes it to build/site.
site_name: keras_mmfusion
site_description: Train one model on several signals recorded together
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder

nav:
  - Start:
      - index.md
      - install.md
      - concepts.md
  - Tutorials:
      - tutorials/sensors.md
      - tutorials/clips.md
      - tutorials/paper.md
      - tutorials/device.md
  - Guides:
      - Your data:
          - tables.md
          - data.md
          - reading.md
          - formats.md
          - features.md
          - images.md
          - benchmark-files.md
          - large-data.md
      - Training:
          - training.md
          - own-model.md
          - presets.md
          - fine-tuning.md
          - tuning.md
          - devices.md
      - Judging a model:
          - metrics.md
          - cross-validation.md
          - robustness.md
          - explain.md
      - Using a model:
          - confidence.md
          - timeline.md
          - live.md
          - export.md
      - Other projects:
          - migrating.md
          - checkpoints.md
  - Models:
      - models.md
      - auto.md
      - mult.md
      - mfn.md
      - gramformer.md
      - minirocket.md
      - baselines.md
      - cards.md
      - adding-a-model.md
  - Reference:
      - reference/command.md
      - reference/functions.md
      - reference/data.md
      - reference/zoo.md
      - reference/layers.md
      - reference/features.md
      - reference/interop.md
      - reference/sklearn.md
  - Measurements:
      - results.md
      - benchmarks.md
  - Project:
      - contributing.md
      - changelog.md

theme:
  font: false # the site needs nothing from the network
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - macros: { module_name: scripts/site/macros, render_by_default: false, on_error_fail: true, on_undefined: strict }
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/site/public_names.py]
            # One line of a docstring may describe several arguments, and their types are in the signature.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: public
            line_length: 88
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
