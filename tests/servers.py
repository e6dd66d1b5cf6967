"""Real servers on loopback: an S3 store, PostgreSQL, a web server, and a Dask scheduler with separate workers."""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from bigclust.io.locations import Location
from tests.support import contents, free_ports, wait_until

SECRET = "dummy-secret-0123"


class S3Server:
    """SeaweedFS. By default it would listen on an outside address, and on several more ports."""

    def __init__(self, folder):
        self._folder, self._ports = Path(folder), free_ports(8)
        identity = {"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": SECRET}], "actions": ["Admin"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.options = {"key": "dummy", "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{self._ports[6]}"}
        self._sockets = tempfile.TemporaryDirectory()  # The path of a Unix socket must be short.
        self.start()

    @staticmethod
    def is_installed():
        return shutil.which("weed") is not None

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(**self.options, use_listings_cache=False)

    def upload(self, folder, path):
        for name, content in contents(folder).items():
            Location.of(f"s3://{path}/{name}", self.options).write(content)

    def start(self):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        flags = {
            **dict(zip(names, self._ports, strict=True)),
            **dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1"),
            **{f"{part}.localSocket": f"{self._sockets.name}/{part}" for part in ("filer", "s3")},
            "dir": self._folder,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "volume.preStopSeconds": 0,
            "volume.minFreeSpace": "100MiB",
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        environment = {**os.environ, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # A second volume would take 15 s.
        command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        with open(self._folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._folder, env=environment)

    def wait(self):
        def takes_writes():
            assert self.process.poll() is None, (self._folder / "log").read_text()[-2000:]
            try:
                self.fs.makedirs("lake", exist_ok=True)
                self.fs.pipe_file("lake/ready", bytes(2**20))  # Small files need no volume server.
            except Exception:
                return False
            return True

        wait_until(takes_writes, 120)
        return self

    def stop(self, gently=False):
        """Unless stopped `gently`, it may lose what it had acknowledged."""
        self.process.terminate() if gently else self.process.kill()
        self.process.wait()


class PostgresServer:
    """It refuses to run as root, so root runs it as the user nobody."""

    def __init__(self):
        self._folder, [self._port] = tempfile.TemporaryDirectory(), free_ports(1)
        folder, programs = Path(self._folder.name), Path(shutil.which("initdb")).resolve().parent
        options = {"cwd": folder}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (folder / "password").write_text(SECRET)
        flags = "--username=test", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C.UTF-8"
        subprocess.run([programs / "initdb", "--no-sync", *flags, "data"], check=True, capture_output=True, **options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", "", "-F"]
        with open(folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

    @staticmethod
    def is_installed():
        return shutil.which("initdb") is not None

    def connect(self):
        import psycopg

        return psycopg.connect(host="127.0.0.1", port=self._port, user="test", password=SECRET, dbname="postgres")

    def wait(self):
        import psycopg

        def takes_connections():
            assert self.process.poll() is None, Path(self._folder.name, "log").read_text()[-2000:]
            with suppress(psycopg.OperationalError), self.connect():
                return True

        wait_until(takes_connections)
        return self

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()
        self._folder.cleanup()


class DaskProcesses:
    """`dask scheduler` and `dask worker`, over TLS."""

    def __init__(self, folder, n_workers=2, memory="1GB", environment=None):
        self._folder, self._environment, self.workers = Path(folder), environment, []
        key, certificate = self._folder / "key.pem", self._folder / "certificate.pem"
        request = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -keyout {key} -out {certificate}"
        )
        subprocess.run(request.split(), check=True, capture_output=True)
        self._common = [
            "--host",
            "127.0.0.1",
            "--protocol",
            "tls",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        self._common += ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
        [port] = free_ports(1)
        self.address = f"tls://127.0.0.1:{port}"
        self.security = {
            "tls_ca_file": str(certificate),
            "tls_client_cert": str(certificate),
            "tls_client_key": str(key),
        }
        self.scheduler = self._start("scheduler", "--port", port)
        for _ in range(n_workers):
            self.add_worker(memory)

    def cluster_file(self, **more):
        path = self._folder / "cluster.yaml"
        content = {"kind": "scheduler", "options": {"address": self.address}, "security": self.security, **more}
        path.write_text(json.dumps(content))
        return path

    def client(self):
        from distributed import Client, Security

        return Client(self.address, security=Security(**self.security), set_as_default=False, timeout=60)

    def add_worker(self, memory="1GB"):
        flags = "--no-nanny", "--nthreads", 1, "--memory-limit", memory, "--local-directory", self._folder / "scratch"
        self.workers.append(self._start("worker", self.address, *flags))

    def stop(self):
        for process in *self.workers, self.scheduler:
            process.kill()
            process.wait()

    def _start(self, *arguments):
        command = map(str, [sys.executable, "-m", "dask", *arguments, *self._common])
        with open(self._folder / "log", "ab") as log:
            return subprocess.Popen(list(command), stdout=log, stderr=log, env=self._environment)


class WebServer(ThreadingHTTPServer):
    """Serves a folder's files, with ranges and without index pages. `fault` may answer a request with a status."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _FileHandler)
        self.folder, self.fault, self.url = folder, lambda request: None, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up on an answer whose headers were enough."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _FileHandler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        file = self.server.folder / self.path.partition("?")[0].lstrip("/")
        status = self.server.fault(self) or (200 if file.is_file() else 404)
        content = file.read_bytes() if status == 200 else b""
        if status == 200 and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            status, content = 206, content[int(span[1]) : int(span[2]) + 1]
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = answer

    def log_message(self, *_):
        pass
