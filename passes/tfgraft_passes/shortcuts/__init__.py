"""Passes that skip the work that no output needs."""
