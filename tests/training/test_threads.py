"""Two studies in threads of one program leave its output and its generators as they were."""

import random
import sys
import threading

import pytest

from toprung.models.isolation import forked_rng, user_code


@pytest.mark.parametrize("scope", [lambda: user_code("net.py:Net", "to load"), lambda: forked_rng(1)])
def test_scopes_that_would_cross_restore_the_programs_state(scope, monkeypatch):
    monkeypatch.setattr(sys, "stdout", sys.stdout)
    before = sys.stdout, random.getstate()
    second_is_in, first_is_out = threading.Event(), threading.Event()

    def second():
        with scope():
            second_is_in.set()
            first_is_out.wait()

    thread = threading.Thread(target=second)
    with scope():
        thread.start()
        second_is_in.wait(0.3)
    first_is_out.set()
    thread.join()
    assert (sys.stdout, random.getstate()) == before
