"""What happened to the data: measurements, warnings, limits and their presentation."""

from corpusmill.report.data_report import DataReport

__all__ = ["DataReport"]
