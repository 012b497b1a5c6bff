from leastwise.runners.bundling import Bundling


def test_quick_blocks_go_into_one_task():
    bundling = Bundling(threads=2)
    assert bundling.size("Fitting", 32) == 8
    bundling.record("Fitting", 32, busy=0.01, elapsed=0.1)
    assert bundling.size("Fitting", 32) >= 32


def test_blocks_that_were_slow_to_decode_stay_put_until_waiting_has_cost_as_much():
    bundling = Bundling(threads=2)
    bundling.record("Profiling", 32, busy=6.0, elapsed=3.0)
    sizes = []
    for _ in range(8):
        bundling.record("Fitting", 32, busy=0.01, elapsed=1.0)
        sizes.append(bundling.size("Fitting", 32))
    assert sizes[:6] == [8] * 6
    assert min(sizes[6:]) >= 32
