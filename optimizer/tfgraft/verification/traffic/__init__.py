"""Reads requests in the forms that people have them, and makes calls of them for one model."""

from tfgraft.verification.traffic.reading import read_samples, read_warm_up, with_samples_read

__all__ = ["read_samples", "read_warm_up", "with_samples_read"]
