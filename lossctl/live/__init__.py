"""Watches a PyTorch script: a probe in its process records, and this one judges."""
