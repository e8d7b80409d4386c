"""The service that runs a federation's rounds. It needs no torch."""
