import re
from types import SimpleNamespace

import pytest
from helpers import CHECKOUT


@pytest.fixture(scope="session")
def reader():
    """The functions of the reader at the end of docs/format.md."""
    page = (CHECKOUT / "docs/format.md").read_text()
    code, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1].rpartition("\nprint(")[0], {}
    assert not re.search(r"(import|from) (dcdask|zarr)", code)
    exec(code, names)
    return SimpleNamespace(**names)
