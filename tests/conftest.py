import os
from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """One process compiles the kernels, while the others run tests that need none. The slowest
    files follow, so that no process is left to finish one alone."""
    slow = {"test_agreement.py", "test_kills.py", "test_across_sites.py"}
    slow |= {"test_contract.py", "test_same_as_gathered.py", "test_running.py"}
    turns = [{"test_known_answers.py"}, {"data", "partition", "scoring"}, slow]
    tests = Path(__file__).parent
    items.sort(key=lambda item: [t.isdisjoint(item.path.relative_to(tests).parts) for t in turns])


@pytest.fixture(scope="session")
def real_data():
    """The folder of large real data; tests that need it skip without it."""
    folder = os.environ.get("FEDGAUGE_DATA")
    if not folder:
        pytest.skip("FEDGAUGE_DATA is not set")
    return Path(folder)
