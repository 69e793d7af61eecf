"""What has lately gone into the trail, and need not go in again yet."""

import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from threading import Lock

_MOST = 50_000


class Recent:
    def __init__(self, for_s: float) -> None:
        self._for_s, self._lock, self._added = for_s, Lock(), OrderedDict[Hashable, float]()

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._added and time.monotonic() - self._added[key] < self._for_s

    def add(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                self._added[key] = time.monotonic()
                self._added.move_to_end(key)
            while len(self._added) > _MOST:
                self._added.popitem(last=False)
