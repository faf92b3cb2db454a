"""A backend for tests of the gate's flow: a callable returns the nanoseconds that it is to be timed at.

It is added through the public hook, and starts faster than the stand-in: `--gpuperf-backend=scripted`.
"""

import pytest


@pytest.hookimpl
def pytest_gpuperf_backend(name):
    if name != "scripted":
        return None
    import os
    from contextlib import nullcontext

    from pytest_gpuperf.backends import Backend, Device, Method, Timer

    class ScriptedTimer(Timer):
        def __init__(self, call, options):
            self.call, self.method, self.launches = call, Method("scripted", options.cache), 0

        def sample(self, most):
            self.call.prepare()
            self.call()
            first, self.launches = self.launches, self.launches + 4000  # the loop's cap on launches ends it early
            return [self.call.result * (1 + (index * 37 % 101 - 50) / 25_000) for index in range(first, self.launches)]

    class Scripted(Backend):
        name = "scripted"

        def device(self):
            model, card, driver = (os.environ.get(f"SCRIPTED_{name}") for name in ("MODEL", "CARD", "DRIVER"))
            return Device(model=model or "Script", card=card, versions={"driver": driver} if driver else {})

        def run(self, call):
            call.prepare()
            call()

        def timer(self, call, options):
            return nullcontext(ScriptedTimer(call, options))

    return Scripted()
