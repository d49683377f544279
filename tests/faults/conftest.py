import functools
import resource
from collections import Counter

import psutil
import pytest
from faults.scenes import Scene


@pytest.fixture(scope="session")
def scene_of(tmp_path_factory):
    return functools.cache(lambda name: Scene(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def capped_memory():
    """2 GB more than now."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2 * 10**9, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def tally(request):
    """How the cases ended. `make test-faults` shows it."""
    counts = Counter()
    yield counts
    print(f"{request.node.name}: {counts.total()} cases, {dict(sorted(counts.items()))}")
