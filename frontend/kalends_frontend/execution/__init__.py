"""Runs a plan: scans on the datanodes, buckets and FILL in NumPy, and all else in the engine."""

from kalends_frontend.execution.cancellation import Cancellation
from kalends_frontend.execution.executor import Execution
from kalends_frontend.execution.scanner import Scanner

__all__ = ["Cancellation", "Execution", "Scanner"]
