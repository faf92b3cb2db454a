"""A real S3 server of the tests' own, on the loopback interface: SeaweedFS's `weed`."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack

KEY, SECRET = "dummy-key", "dummy-secret"


def environment(endpoint):
    """Explicit keys and endpoint, so that no client looks anywhere else."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",  # s3fs retries by itself
        "NO_PROXY": "127.0.0.1",
    }


class Server:
    def __init__(self, weed, folder):
        identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        with ExitStack() as held:
            sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
            ports = {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        options = ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": folder,
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16,
            "volume.max": 50,
        }
        self._log = folder / "weed.log"
        with self._log.open("w") as log:
            command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
            self._process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    @property
    def environment(self):
        return environment(self.endpoint)

    def make_bucket(self, name):
        import s3fs

        system = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=self.endpoint, skip_instance_cache=True)
        deadline = time.monotonic() + 120
        while True:
            try:
                if not system.exists(name):
                    system.mkdir(name)
                system.pipe_file(f"{name}/ready", b"-")
                return system
            except Exception:
                if time.monotonic() > deadline or self._process.poll() is not None:
                    raise RuntimeError(self._log.read_text()[-2000:]) from None
                time.sleep(0.2)

    def stop(self):
        self._process.kill()
        self._process.wait()
