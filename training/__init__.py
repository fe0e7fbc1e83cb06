"""Offline training of Toolgate's models. docs/training.md lists the steps."""
