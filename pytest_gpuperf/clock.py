"""The host's clocks, out of reach of tests that freeze time.

The plugin imports this module before any conftest.py, so it binds the real functions. Each is wrapped, since
freezegun also replaces every module attribute that is one of them.
"""

import time
from functools import partial

now_ns = partial(time.perf_counter_ns)
now_s = partial(time.perf_counter)
"""For durations and deadlines."""
epoch_ns = partial(time.time_ns)
epoch_s = partial(time.time)
"""For dates and timelines."""
thread_cpu_ns = partial(time.thread_time_ns)
process_cpu_ns = partial(time.process_time_ns)
sleep = partial(time.sleep)
