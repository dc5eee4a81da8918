import os
import signal
import threading

import pytest

from fastml.backends.background import interruptibly


def test_ctrl_c_does_not_wait_for_a_long_call():
    may_end = threading.Event()
    with pytest.raises(KeyboardInterrupt):
        interruptibly(lambda: (os.kill(os.getpid(), signal.SIGINT), may_end.wait()))
    may_end.set()
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0)
