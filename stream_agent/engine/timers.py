"""The next deadline of each of many experiments, at no cost for those that are not due."""

import heapq


class Timers:
    """A deadline may fire early, after it was moved or dropped, so the caller checks it again."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._due: dict[str, int] = {}

    def schedule(self, name: str, due: int | None) -> None:
        if due is not None and due < self._due.get(name, due + 1):
            self._due[name] = due
            heapq.heappush(self._heap, (due, name))

    def earliest(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def pop_due(self, time: int) -> list[str]:
        names = []
        while self._heap and self._heap[0][0] <= time:
            due, name = heapq.heappop(self._heap)
            if self._due.get(name) == due:
                del self._due[name]
                names.append(name)
        return names
