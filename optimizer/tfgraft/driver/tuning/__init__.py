"""`--tune`: time the alternatives that passes offer, on this machine, and keep the fastest."""

from tfgraft.driver.tuning.final_comparison import tune
from tfgraft.driver.tuning.records import Decision, FinalComparison, TimedModel
from tfgraft.driver.tuning.tuner import Tuner

__all__ = ["Decision", "FinalComparison", "TimedModel", "Tuner", "tune"]
