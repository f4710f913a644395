# The tools in .venv, so that a commit is checked with the versions that `make test` uses.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: lint
        name: mypy and import-linter
        entry: make lint
        language: system
        pass_filenames: false
        stages: [pre-push]
default_install_hook_types: [pre-commit, pre-push]
default_stages: [pre-commit]
