import os

import pytest

from tests.integrations.frameworks.job import OFFLINE, Job

os.environ.update(OFFLINE)  # LiteLLM reads these when it is imported


@pytest.fixture
def job():
    return Job()


@pytest.fixture
def served(job):
    with job.provider.serve() as url:
        yield url
