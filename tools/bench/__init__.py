"""Builds, checks and times ingot beside its peers. See docs/development.md."""
