"""A real S3 server and a real PostgreSQL, on loopback and with throw-away credentials."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from workshop import require, wait_for


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


class ObjectStore:
    """SeaweedFS."""

    def __init__(self, folder):
        require(shutil.which("weed"), "SeaweedFS (`weed`) is not on the PATH")
        require(find_spec("boto3") and find_spec("s3fs"), "the s3 extra is not installed")
        import boto3
        from botocore.config import Config

        self._folder = folder
        parts = [f"-{part}.port" for part in ("master", "volume", "filer", "s3")]
        parts += [f"{part}.grpc" for part in parts]
        self._ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        key, secret = "tests", secrets.token_hex(16)
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['-s3.port']}",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
        identity["actions"] = ["Admin", "Read", "Write", "List", "Tagging"]
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.client = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}),
        )
        self.bucket = "mill"

    def start(self):
        command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        command += [f"-dir={self._folder}", f"-s3.config={self._folder / 's3.json'}"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.peers=none"]
        command += ["-master.volumeSizeLimitMB=512", "-volume.max=32", "-volume.minFreeSpace=0"]
        command += [f"{name}={port}" for name, port in self._ports.items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(self._takes_writes, "SeaweedFS")

    def kill(self):
        self._process.kill()
        self._process.wait()
        for port in self._ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                leftover.unlink()

    def names(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=prefix
        )
        return [each["Key"] for page in pages for each in page.get("Contents", ())]

    def put(self, name, content):
        self.client.put_object(Bucket=self.bucket, Key=name, Body=content)

    def _takes_writes(self):
        from botocore.exceptions import BotoCoreError, ClientError

        assert self._process.poll() is None, (self._folder / "log").read_text()[-3000:]
        with suppress(BotoCoreError, ClientError):
            with suppress(ClientError):
                self.client.create_bucket(Bucket=self.bucket)
            self.put("ready", os.urandom(4096))
            return True
        return False


@contextmanager
def object_store(folder):
    server = ObjectStore(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@contextmanager
def postgres(*databases):
    """Yields USER:PASSWORD@HOST:PORT."""
    require(shutil.which("initdb") and shutil.which("postgres"), "PostgreSQL is not on the PATH")
    require(find_spec("psycopg2"), "the postgres extra is not installed")
    import psycopg2

    # It refuses to run as root, and pytest's folders are closed to every other user.
    user = {"user": "nobody"} if os.getuid() == 0 else {}
    [port], password = free_ports(1), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="postgres", dir="/tmp") as private:
        Path(private, "password").write_text(password)
        for path in (private, Path(private, "password")) if user else ():
            shutil.chown(path, **user)
        setup = ["initdb", "-D", "data", "-U", "mill", "-E", "UTF8", "--locale=C", "--no-sync"]
        setup += ["--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run(setup, cwd=private, check=True, stdout=subprocess.DEVNULL, **user)
        serve = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with Path(private, "log").open("w") as log:
            server = subprocess.Popen(serve, cwd=private, stdout=log, stderr=log, **user)
        address = f"mill:{password}@127.0.0.1:{port}"

        def connect():
            assert server.poll() is None, Path(private, "log").read_text()
            with suppress(psycopg2.OperationalError):
                return psycopg2.connect(f"postgresql://{address}/postgres")

        try:
            connection = wait_for(connect, "PostgreSQL")
            connection.autocommit = True
            for name in databases:
                connection.cursor().execute(f"CREATE DATABASE {name}")
            connection.close()
            yield address
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait()
