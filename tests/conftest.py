import os
from pathlib import Path

import pytest

from tests.helpers import trajlab


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TRAJLAB_DATA"):
        pytest.skip("set TRAJLAB_DATA to the folder of the real runs")
    return Path(os.environ["TRAJLAB_DATA"])


@pytest.fixture(scope="session")
def demo_out(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    trajlab("--out", out)
    return out
