# The manual as a site. `make docs` builds it with Zensical.
site_name: skyspeck
site_dir: build/site
use_directory_urls: false  # So that it opens from the disk.

theme:
  font: false  # The default is fetched from Google.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        # A page with a diagram loads Mermaid from unpkg.com when it is viewed.
        - {name: mermaid, class: mermaid, format: pymdownx.superfences.fence_code_format}
  - toc:
      permalink: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How to:
      - how-to/install.md
      - how-to/studio.md
      - how-to/train.md
      - how-to/detect.md
      - how-to/evaluate.md
      - how-to/low-score.md
      - how-to/count.md
      - how-to/compare.md
      - how-to/coarse-imagery.md
      - how-to/large-runs.md
      - how-to/python.md
      - how-to/qgis.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/imagery.md
      - reference/labels.md
      - reference/outputs.md
      - reference/scenes.md
      - reference/training.md
      - reference/scores.md
      - reference/studio.md
      - reference/studio-http.md
      - reference/safety.md
  - Bundled models: bundled-models.md
  - Networks:
      - networks/speck.md
      - networks/fednet.md
      - networks/efsod.md
  - Benchmarks: benchmarks.md
  - Design: design.md
  - Glossary: glossary.md
