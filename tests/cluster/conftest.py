import os

import pytest
from cluster_kit import Cluster

pytest.importorskip("distributed", reason="the cluster extra is not installed")


@pytest.fixture
def cluster(tmp_path):
    if os.name != "posix":
        pytest.skip("needs POSIX signals")
    with Cluster(tmp_path / "cluster") as started:
        yield started


@pytest.fixture(autouse=True)
def _no_image_files(monkeypatch):
    """Drawing them takes longer than these tests' stages do."""
    monkeypatch.setattr("toprung.study.report.write.chart_files", lambda charts: ({}, []))
