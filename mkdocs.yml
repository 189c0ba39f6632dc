site_name: tnad
site_description: Contract tensor networks and differentiate them, on numpy, torch or jax
strict: true
theme:
  name: readthedocs

nav:
  - index.md
  - Guide:
      - notation.md
      - backends.md
      - derivatives.md
      - implicit.md
      - krylov.md
      - decompositions.md
      - ties.md
      - symmetric.md
      - su2.md
      - mps.md
      - saving.md
      - large-networks.md
      - semirings.md
      - approximate.md
      - beliefs.md
      - other-arrays.md
      - migrating.md
      - quimb.md
  - Results:
      - gallery.md
      - performance.md
  - Reference:
      - api.md
      - limits.md
      - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
