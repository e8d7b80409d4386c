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
      - "Tutorial: a table": tutorials/table.md
      - "Tutorial: your model": tutorials/own-model.md
      - how-to/federation.md
      - how-to/training.md
      - reference/data-files.md
      - how-to/tables.md
      - how-to/tasks.md
  - Keep your stack:
      - how-to/flower.md
      - how-to/nvflare.md
      - how-to/own-stack.md
  - Operate:
      - how-to/operating.md
      - how-to/report.md
      - how-to/deployment.md
      - how-to/scaling.md
      - how-to/monitoring.md
      - concepts/security.md
      - how-to/recovery.md
      - how-to/upgrading.md
  - Understand:
      - concepts/architecture.md
      - concepts/hardened.md
      - concepts/backdoors.md
      - concepts/waffle.md
      - concepts/methods.md
  - Measure:
      - reference/lab.md
      - results/papers.md
      - results/performance.md
  - Look up:
      - reference/cli.md
      - reference/configuration.md
      - reference/python.md
      - reference/protocol.md
      - reference/glossary.md
