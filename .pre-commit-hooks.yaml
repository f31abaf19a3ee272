- id: tfmigrate-scan
  name: tfmigrate scan
  description: Find silent bugs in tf.functions, without running anything.
  entry: tfmigrate scan --force-exclude
  language: system
  files: \.(py|ipynb)$
  require_serial: true
- id: tfmigrate-check
  name: tfmigrate check
  description: Run every tf.function as a graph and eagerly, and compare.
  entry: tfmigrate check
  language: system
  files: \.(py|ipynb)$
  pass_filenames: false
  # pre-commit before 3.2 refuses the whole file over the name `pre-push`; later ones take both names.
  stages: [push]
