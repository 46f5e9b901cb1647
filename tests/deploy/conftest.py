import shutil
from pathlib import Path

import pytest

from tests.deploy.image import Image


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    try:
        yield Image(directory)
    finally:
        shutil.rmtree(directory)
