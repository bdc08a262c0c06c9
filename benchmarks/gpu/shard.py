"""A pytest plugin: with SHARD=i/n in the environment, run tests i, i + n, i + 2n and so on."""

import os

import pytest


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    shard_index, shard_count = map(int, os.environ["SHARD"].split("/"))
    items[:] = items[shard_index::shard_count]
