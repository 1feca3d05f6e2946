"""A forked child would wait for ever for a lock, or for work, that another thread had."""

import os
from collections.abc import Callable


def after_fork(renew: Callable[[], object]) -> None:
    """Call `renew` in each child of this process. Windows has no fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=renew)
