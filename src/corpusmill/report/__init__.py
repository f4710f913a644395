"""The data report: what happened to the rows, with warnings and checks."""

from corpusmill.report.data_report import DataReport

__all__ = ["DataReport"]
