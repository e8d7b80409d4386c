site_name: fedwarden
site_description: Keeps poisoned clients out of a federated model, keeps honest ones in, and says why.
theme: readthedocs

# With --strict, a page missing from the menu or a link to a missing heading fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Installing: index.md
      - "Tutorial: a table": study.md
      - "Tutorial: your model": tutorial.md
      - federation.md
      - training.md
      - data.md
      - tables.md
      - tasks.md
  - Keep your stack:
      - flower.md
      - nvflare.md
      - own-stack.md
  - Operate:
      - operating.md
      - report.md
      - deployment.md
      - scaling.md
      - monitoring.md
      - security.md
      - recovery.md
      - upgrading.md
  - Understand:
      - architecture.md
      - hardened.md
      - backdoors.md
      - waffle.md
      - methods.md
  - Measure:
      - lab.md
      - benchmarks.md
      - performance.md
  - Look up:
      - cli.md
      - configuration.md
      - python.md
      - protocol.md
      - glossary.md
