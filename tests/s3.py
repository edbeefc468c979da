"""A real S3 server on loopback: SeaweedFS, with explicit keys."""

import json
import secrets
import subprocess

from deadhead.base.binaries import fetch_binary
from deadhead.base.processes import Process, free_port

BUCKET = "history"


class S3Server:
    """A server with one bucket, which runs for the length of a `with` block."""

    def __init__(self, folder):
        self._folder = folder
        self._port = free_port()
        self.env = {
            "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }
        """The variables that lead a client here. With the keys in them, it asks no metadata service for any."""

    def __enter__(self):
        credentials = {"accessKey": self.env["AWS_ACCESS_KEY_ID"], "secretKey": self.env["AWS_SECRET_ACCESS_KEY"]}
        identity = {"name": "deadhead", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
        config = self._folder / "s3.json"
        config.write_text(json.dumps({"identities": [identity]}))

        flags = {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "s3": "true",
            "s3.config": config,
            "s3.port": self._port,
            "s3.port.grpc": free_port(),
            "s3.port.iceberg": 0,
        }
        for part in ("master", "volume", "filer"):
            flags |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        command = [fetch_binary("weed"), "server", *(f"-{name}={value}" for name, value in flags.items())]
        self._process = Process("weed", command, self._folder / "weed.log")
        try:
            self._process.wait_until(self._has_a_bucket_that_takes_files)
        except BaseException:
            self._process.kill()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()

    def _has_a_bucket_that_takes_files(self):
        user = f"{self.env['AWS_ACCESS_KEY_ID']}:{self.env['AWS_SECRET_ACCESS_KEY']}"
        put = [
            fetch_binary("curl"),
            "-sf",
            "--noproxy",
            "*",
            "-X",
            "PUT",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            user,
        ]
        url = f"{self.env['AWS_ENDPOINT_URL']}/{BUCKET}"
        subprocess.run([*put, url], capture_output=True, check=False)
        return subprocess.run([*put, "-d", "ready", f"{url}/probe"], capture_output=True, check=False).returncode == 0
