"""A bounded cache whose look-up is a plain dictionary's."""

import threading
from collections.abc import Callable, Hashable
from typing import Any


class BoundedCache:
    """Forgets its oldest entries once their weights add up to more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity, 0
        self._values: dict[Hashable, Any] = {}
        self._weights: dict[Hashable, int] = {}
        self._lock = threading.RLock()
        self.get = self._values.get

    def __len__(self) -> int:
        return len(self._values)

    def remembered(self, key: Hashable, weight: int, make: Callable[[], Any]) -> Any:
        """The key's value, made if need be. A key that cannot be hashed is never stored."""
        try:
            value = self.get(key)
        except TypeError:
            return make()
        if value is None:
            self.put(key, value := make(), weight)
        return value

    def put(self, key: Hashable, value: Any, weight: int) -> None:
        with self._lock:
            self._weight += weight - self._weights.pop(key, 0)
            self._values[key], self._weights[key] = value, weight
            while self._weight > self._capacity and len(self._weights) > 1:
                oldest = next(iter(self._weights))
                self._weight -= self._weights.pop(oldest)
                del self._values[oldest]

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
            self._weights.clear()
            self._weight = 0
