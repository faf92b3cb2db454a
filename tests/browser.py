"""Headless Chromium, driven over its DevTools pipe, so that no port is opened."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
from contextlib import suppress

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--remote-debugging-pipe",
)
_TIMEOUT_S = 120


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class Browser:
    def __init__(self, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium reads descriptor 3 and writes to 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", chromium(), *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._received, self._calls, self._session, self._events = b"", 0, None, []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Network.emulateNetworkConditions", offline=True, latency=0, downloadThroughput=0, uploadThroughput=0)

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params}
        self._process.stdin.write(
            json.dumps(message | ({"sessionId": self._session} if self._session else {})).encode()
        )
        self._process.stdin.write(b"\0")
        while (reply := self._next()).get("id") != self._calls:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path, scheme="light", width=1280, height=900, fragment=""):
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self._load("Page.navigate", url=path.resolve().as_uri() + fragment)

    def reload(self):
        self._load("Page.reload")
        self.settle()

    def _load(self, method, **params):
        self._events.clear()
        self.call(method, **params)
        while not self._seen("Page.loadEventFired"):
            self._next()

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply["exceptionDetails"]
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(each => each.textContent)")

    def click(self, selector, index=0):
        """Returns when every open row has its details."""
        self.evaluate(f"document.querySelectorAll({json.dumps(selector)})[{index}].click()")
        self.settle()

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.call("Input.insertText", text=text)

    def press(self, selector, clicks=1):
        """With the pointer, in the middle of the element."""
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})")
        box = self.boxes(selector)[0]
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=clicks, **place)

    def boxes(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map(each => each.getBoundingClientRect().toJSON()).filter(box => box.width)")

    def settle(self):
        waiting = "document.querySelector('.detail > td:empty')"
        self.evaluate(f"(async () => {{ while ({waiting}) await new Promise((go) => setTimeout(go)) }})()")

    def screenshot(self):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip=size | {"scale": 1})
        return base64.b64decode(shot["data"])

    def complaints(self):
        """Since the page was opened: exceptions, all that the console shows, and requests for anything else."""
        self.evaluate("0")
        requests = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        logged = self._seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        return [*logged, *(url for url in requests[1:] if not url.startswith("data:"))]

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _next(self):
        while b"\0" not in self._received:
            assert select.select([self._process.stdout], [], [], _TIMEOUT_S)[0], "Chromium does not answer"
            data = self._process.stdout.read(1 << 20)
            assert data, "Chromium has ended"
            self._received += data
        text, _, self._received = self._received.partition(b"\0")
        self._events.append(json.loads(text))
        return self._events[-1]
