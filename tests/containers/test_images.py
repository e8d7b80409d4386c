import json

import pytest

from support.deployed import run

pytestmark = pytest.mark.timeout(1800)

INSPECT = """
import importlib.metadata, json, os
print(json.dumps([os.getuid(), [each.name.lower() for each in importlib.metadata.distributions()]]))
"""


def look_inside(image):
    return json.loads(run("docker", "run", "--rm", "--entrypoint", "python", image, "-c", INSPECT))


def test_the_slim_image_has_no_torch_and_no_root(images):
    user, packages = look_inside(images["slim"])
    assert user == 10001
    assert "fedwarden" in packages
    assert not {"torch", "scipy"} & set(packages)


def test_the_full_image_has_torch_without_cuda_and_no_root(images):
    user, packages = look_inside(images["full"])
    assert user == 10001
    assert "torch" in packages
    assert [name for name in packages if name.startswith(("nvidia", "cuda"))] == []


def test_the_ray_image_has_ray_and_the_buckets_client_and_no_root(images):
    user, packages = look_inside(images["ray"])
    assert user == 10001
    assert {"ray", "obstore", "torch"} <= set(packages)
