name: Manual

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  site:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install ".[docs]"
      - run: sphinx-build --fail-on-warning --conf-dir docs . build/site
      - uses: actions/upload-artifact@v4
        with:
          name: site
          path: build/site
