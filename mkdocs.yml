site_name: vmc
site_description: Variational Monte Carlo for quantum many-body problems
site_dir: build/site
# The pages then open from a folder too, without a server.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Systems:
      - config.md
      - terms.md
      - couplings.md
      - electrons.md
      - molecules.md
  - Tasks:
      - running.md
      - studies.md
      - paper.md
      - measuring.md
      - excited-and-open.md
      - real-time.md
      - spectra.md
      - projector.md
      - models.md
      - symmetry.md
      - optimizers.md
      - training.md
      - checkpoints.md
  - Machines:
      - clusters.md
      - gpus.md
      - scaling.md
  - Scripts:
      - python.md
      - netket.md
  - Background:
      - theory.md
      - conventions.md
      - glossary.md
      - benchmarks.md
      - survey.md
      - bibliography.md
  - Reference:
      - keys.md
      - names.md
  - The code:
      - architecture.md
      - methods.md
      - extending.md
