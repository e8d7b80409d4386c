"""Reading a server's metrics as Prometheus does."""

from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    """A function that sums the samples of a name that have the given labels."""
    with closing(HTTPConnection(address, timeout=120)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    return total
