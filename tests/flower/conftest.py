import os

import pytest

# Flower reads these as it is imported.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


@pytest.fixture(params=["MessageApi", "LegacyApi"])
def api(request):
    from support import flower

    return getattr(flower, request.param)()
