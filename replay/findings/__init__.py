"""Findings: quiet damage that fails no run."""
