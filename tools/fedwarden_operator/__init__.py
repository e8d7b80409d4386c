"""What an operator sees of a federation: in sentences, as a report, and live. It loads no torch."""

from fedwarden_operator.overview import Overview
from fedwarden_operator.page import write_report

__all__ = ["Overview", "write_report"]
