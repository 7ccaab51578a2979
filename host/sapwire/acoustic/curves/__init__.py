"""Vulnerability curves, from a table of percent loss or from a dry-down."""
