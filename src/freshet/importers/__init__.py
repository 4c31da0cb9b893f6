"""Upstream model files to graphs, with one module a family."""
