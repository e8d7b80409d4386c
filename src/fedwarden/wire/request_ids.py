"""The id under which an aggregator asks for a review. It names the run and its round."""

import re
import secrets

REQUEST_ID = re.compile(r"round-(?P<round>\d+)-of-(?P<planned>\d+)-(?P<run>\w+)-[0-9a-f]{16}")


def new_request_id(run: str, number: int, planned: int) -> str:
    return f"round-{number}-of-{planned}-{run}-{secrets.token_hex(8)}"
