"""For tests of the shared cache."""

import os
import tempfile

import pytest


def without_network_settings(monkeypatch, home):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "SSL_CERT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))


def is_fetched(project, monkeypatch):
    """Whether it is a hit for an empty local cache."""
    monkeypatch.setenv("FERRULE_CACHE_DIR", tempfile.mkdtemp())
    return project.build().cached


def builds_with_one_warning(project, pattern):
    with pytest.warns(UserWarning, match=pattern) as caught:
        assert not project.build().cached
    assert len(caught) == 1 and project.value() == 1
    return str(caught[0].message)
