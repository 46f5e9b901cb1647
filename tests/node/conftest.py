import pytest

from tests.support.model_feed import ModelFeed
from tests.support.stepped_node import SteppedNode


@pytest.fixture
def feed():
    return ModelFeed()


@pytest.fixture
def make_node(feed):
    nodes = []

    def make(*arguments, **settings):
        nodes.append(SteppedNode(feed, *arguments, **settings))
        return nodes[-1]

    yield make
    for node in nodes:
        node.close()
