import signal

import pytest
from farm_helpers import Conversion

from dcdask.expressions.registry import REGISTERED


@pytest.fixture
def conversion_in():
    made = []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would children
    yield lambda *arguments: made.append(Conversion(*arguments)) or made[-1]
    for each in made:
        each.open()
        for process in each.started:
            process.terminate()
            process.wait()
    REGISTERED.pop("gated", None)


@pytest.fixture
def conversion(conversion_in, tmp_path):
    return conversion_in(tmp_path)
