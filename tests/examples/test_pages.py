"""The code in each stack's page is the code of its example."""

import re
import textwrap

import pytest

from support.examples import EXAMPLES

_BLOCK = re.compile(r"(?:<!-- (\S+) -->\n)?```(?:python|js|toml)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", ["flower", "nvflare", "own-stack"])
def test_every_block_is_taken_from_the_example_that_it_names(page):
    blocks = _BLOCK.findall((EXAMPLES.parent / f"docs/how-to/{page}.md").read_text())
    assert blocks
    for name, code in blocks:
        assert name.startswith("examples/"), f"No example is named above:\n{code}"
        source = (EXAMPLES.parent / name).read_text()
        for part in code.split("\n...\n"):
            forms = (textwrap.indent(part, " " * depth) for depth in (0, 2, 4, 8))
            assert any(form in source for form in forms), f"{name} lacks:\n{part}"
