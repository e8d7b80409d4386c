site_name: fedwarden
site_description: Keeps poisoned clients out of a federated model, keeps honest ones in, and says why.
theme: readthedocs

# With --strict, a page missing from the menu or a link to a missing heading fails the build.
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/study.md
      - tutorials/table.md
      - tutorials/own-model.md
  - How to run a study:
      - how-to/tables.md
      - how-to/rehearse.md
      - how-to/joining.md
      - how-to/site.md
      - how-to/differential-privacy.md
      - how-to/secure-aggregation.md
      - how-to/card.md
  - How to train:
      - how-to/install.md
      - how-to/federation.md
      - how-to/training.md
      - how-to/tasks.md
      - how-to/screen.md
      - how-to/experiments.md
  - How to keep your stack:
      - how-to/flower.md
      - how-to/nvflare.md
      - how-to/own-stack.md
  - How to operate:
      - how-to/operating.md
      - how-to/report.md
      - how-to/backdoors.md
      - how-to/tls.md
      - how-to/deployment.md
      - how-to/scaling.md
      - how-to/monitoring.md
      - how-to/recovery.md
      - how-to/upgrading.md
  - Concepts:
      - concepts/architecture.md
      - concepts/hardened.md
      - concepts/backdoors.md
      - concepts/waffle.md
      - concepts/methods.md
      - concepts/security.md
      - concepts/secure-aggregation.md
      - concepts/durability.md
  - Reference:
      - reference/cli.md
      - reference/configuration.md
      - reference/python.md
      - reference/policies.md
      - reference/reason-codes.md
      - reference/models.md
      - reference/losses.md
      - reference/data-files.md
      - reference/tables.md
      - reference/adapters.md
      - reference/report.md
      - reference/monitoring.md
      - reference/deployment.md
      - reference/stored-data.md
      - reference/protocol.md
      - reference/lab.md
      - reference/glossary.md
  - Results:
      - results/index.md
      - results/scorecard.md
      - results/honest-sites.md
      - results/attacks.md
      - results/backdoors.md
      - results/papers.md
      - results/study.md
      - results/differential-privacy.md
      - results/secure-aggregation.md
      - results/transfer.md
      - results/lora.md
      - results/performance.md
      - results/interfaces.md
