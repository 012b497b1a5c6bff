"""How many blocks go into one task on a cluster."""

# For each worker thread: the tasks submitted ahead, which hide the round trips; and the fewest
# in a pass, which even out the load.
TASKS_EACH, _FEWEST_EACH = 4, 2
# The most blocks in a task. So many make Dask's few milliseconds a task negligible.
_MOST_ITEMS = 16
# Blocks that prove quick are bundled further, until a task takes about this long.
_LEAST_SECONDS = 0.02


class Bundling:
    """Learns from each pass. `busy` is the seconds that all the workers together spent on one."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._busy: dict[tuple[str, int], float] = {}
        self._slowest = self._waited = 0.0

    def record(self, label: str, n_items: int, busy: float, elapsed: float) -> None:
        self._busy[label, n_items] = busy
        self._slowest = max(self._slowest, busy)
        self._waited += max(elapsed - busy / self._threads, 0)

    def size(self, label: str, n_items: int) -> int:
        """A power of two: such runs are whole branches of the merge tree, so its shape stays."""
        size = min(max(n_items // (_FEWEST_EACH * self._threads), 1), _MOST_ITEMS)
        # A larger bundle moves blocks to a worker that must decode them again, which can take as
        # long as the slowest pass. That pays only once as much has been lost in waiting.
        if self._waited > self._slowest and (busy := self._busy.get((label, n_items))):
            size = max(size, min(int(n_items * _LEAST_SECONDS / busy), 2 * n_items))
        return 1 << size.bit_length() - 1
