site_name: uwsep
site_description: Separate underwater sound.
theme:
  name: readthedocs
markdown_extensions:
  - tables
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options: { show_root_heading: true, show_source: false, separate_signature: true }
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Guides: [separating.md, streaming.md, reporting.md, reviewing.md, adapting.md, arrays.md, spatial.md, evaluating.md, own-methods.md, channel.md, simulating.md, training.md]
  - Results: [model-card.md, deep-clustering.md, rann.md, performance.md]
  - Reference: [recipes.md, formats.md, api.md, architecture.md]
