site_name: rvs_fast
theme: readthedocs
use_directory_urls: false

nav:
  - index.md
  - Algorithms: [choosing.md, algorithms.md, values.md, online.md, rafa.md]
  - Data: [data.md, episodes.md, labels.md]
  - Training and deployment: [training.md, trainers.md, deploying.md, gpu.md]
  - Measurements: [results.md, performance.md]
  - Extending: [extending.md, ops.md, development.md]
  - API reference: [api/algorithms.md, api/data.md, api/training.md, api/ops.md, api/rafa.md]

validation:
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 2
            merge_init_into_class: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
