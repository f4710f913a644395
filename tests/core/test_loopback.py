from concurrent.futures import ThreadPoolExecutor

import pytest

from corpusmill.utils.errors import RunError
from corpusmill.utils.loopback import Addresses, lock_stack, running_stack

ADDRESSES = Addresses("http://127.0.0.1:4200", None)


def test_a_stack_is_found_only_while_it_runs_and_excludes_a_second():
    for _ in range(2):
        with lock_stack() as announce:
            assert running_stack() is None
            announce(ADDRESSES)
            assert running_stack() == ADDRESSES
            with pytest.raises(RunError, match=r"already running .*:4200"), lock_stack():
                pass
        with ThreadPoolExecutor(4) as pool:
            assert not any(pool.map(lambda _: running_stack(), range(100)))
