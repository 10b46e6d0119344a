"""Real services on 127.0.0.1. Each keeps its files and logs in the folder given, and stops only what it started."""

import base64
import hmac
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from email.utils import formatdate
from http.client import HTTPConnection
from pathlib import Path

import pytest
from distributed import Client, Security

ROOT = Path(__file__).parents[1]
PATIENCE = 120  # Seconds. Only a broken service uses them up.
CLOUD_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_")
SERVICE_FOLDERS = [
    ROOT / ".services" / name for name in ("bin", "node/bin", "azurite/node_modules/.bin", "debian/usr/bin")
]


def program(name):
    """Its path. Without it the test is skipped, or fails if RISKSCALE_REQUIRE_SERVICES is set."""
    folders = [Path(sys.executable).parent, *SERVICE_FOLDERS, os.environ["PATH"]]
    if found := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return found
    skip_unless_required(f"{name} is not installed; `./dev services` installs what the tests need")


def skip_unless_required(reason):
    stop = pytest.fail if os.environ.get("RISKSCALE_REQUIRE_SERVICES") else pytest.skip
    stop(reason)


def environment(extra=None):
    """This process's, without any real account or cluster that it names."""
    left_out = (*CLOUD_VARIABLES, "DASK_", "MINIO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(left_out)} | dict(extra or {})


def use_only(settings, monkeypatch):
    """Make a service's ``environment`` all that this process knows of any object store."""
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Process(subprocess.Popen):
    """A program in a process group of its own. Leaving a ``with`` block kills it."""

    def __init__(self, command, log, extra_environment=None, *, inherit=True, **options):
        self.log = Path(log)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as output:
            super().__init__(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.log.parent,
                env=environment(extra_environment) if inherit else extra_environment,
                start_new_session=True,
                **options,
            )

    def __exit__(self, *error):
        self.kill()

    def kill(self):
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.wait()

    def wait_until(self, ready):
        """The first true value of ``ready()``. Fails with the log if the program ends first."""
        deadline = time.monotonic() + PATIENCE
        while self.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if found := ready():
                    return found
            time.sleep(0.05)
        pytest.fail(f"Gave up on {self.args} (status {self.poll()}):\n{self.log.read_text('utf-8')[-3000:]}")


class Minio:
    """``url`` is an empty bucket, and ``environment`` is what a client needs to reach it."""

    def __init__(self, folder, bucket):
        self.folder, self.bucket, self.url = Path(folder), bucket, f"s3://{bucket}"
        self.port, self.process = free_port(), None
        self.environment = {
            **dict.fromkeys(["AWS_ENDPOINT", "AWS_ENDPOINT_URL"], f"http://127.0.0.1:{self.port}"),
            "AWS_ACCESS_KEY_ID": "dummy-access-key",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self):
        """After ``kill``, it comes back on the same port with the same data."""
        data, certificates = self.folder / "data", self.folder / "certs"
        command = [program("minio"), "server", data, "--address", f"127.0.0.1:{self.port}", "--certs-dir", certificates]
        (data / self.bucket).mkdir(parents=True, exist_ok=True)
        settings = {
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off"),
        }
        self.process = Process(command, self.folder / "minio.log", settings)
        self.process.wait_until(self._ready)

    def kill(self):
        if self.process:
            self.process.kill()

    def _ready(self):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200


@contextmanager
def minio(folder, bucket="riskscale"):
    server = Minio(folder, bucket)
    try:
        server.start()
        yield server
    finally:
        server.kill()


class Azurite:
    """Azure's blob storage, in memory. ``url`` is an empty container, and ``environment`` is as for ``Minio``."""

    ACCOUNT = "dummyaccount"
    KEY = b"dummy-secret-key"

    def __init__(self, container):
        self.container = container
        self.url = f"az://{container}"
        self.port = free_port()
        self.environment = {
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{self.port}/{self.ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": self.ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(self.KEY).decode(),
        }

    def create_container(self):
        """Whether it was made. obstore cannot do this, so the request is signed here."""
        path = f"/{self.ACCOUNT}/{self.container}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        standard_headers = [""] * 11  # The signature covers these too, and none is sent.
        resource = [f"/{self.ACCOUNT}{path}", "restype:container"]
        signed = "\n".join(["PUT", *standard_headers, *map(":".join, headers.items()), *resource])
        signature = base64.b64encode(hmac.digest(self.KEY, signed.encode(), "sha256")).decode()
        headers["authorization"] = f"SharedKey {self.ACCOUNT}:{signature}"
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("PUT", f"{path}?restype=container", headers=headers)
            return connection.getresponse().status == 201


@contextmanager
def azurite(folder, container="riskscale"):
    server = Azurite(container)
    command = [program("node"), program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", server.port]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    accounts = {"AZURITE_ACCOUNTS": f"{server.ACCOUNT}:{server.environment['AZURE_STORAGE_ACCOUNT_KEY']}"}
    with Process(command, Path(folder) / "azurite.log", accounts) as process:
        process.wait_until(server.create_container)
        yield server


class Pushgateway:
    """Prometheus's, with nothing pushed to it yet."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def scrape(self):
        """The text that Prometheus would get."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()


@contextmanager
def pushgateway(folder):
    server = Pushgateway()
    command = [program("prometheus-pushgateway"), f"--web.listen-address=127.0.0.1:{server.port}"]
    command += ["--persistence.file="]  # Debian's build would keep what is pushed under /var.
    with Process(command, Path(folder) / "pushgateway.log") as process:
        process.wait_until(server.scrape)
        yield server


@contextmanager
def postgres():
    """An empty database, as the variables that point ``psql`` at it. The server refuses to run as root."""
    programs = Path(program("postgres")).resolve().parent
    with tempfile.TemporaryDirectory() as name:  # Not one of pytest's folders, which only their owner may enter.
        folder, account = Path(name), {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            programs = _within_reach_of_anyone(programs, folder / "copy")
        data, log, port = folder / "data", folder / "postgres.log", free_port()
        create = [programs / "initdb", data, "--username=test", "--auth=trust", "--no-locale", "--no-sync"]
        with Process(create, log, {}, inherit=False, **account) as creation:
            assert creation.wait(PATIENCE) == 0, log.read_text("utf-8")
        serve = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with Process(serve, log, {}, inherit=False, **account) as server:
            try:
                server.wait_until(lambda: b"ready to accept connections" in log.read_bytes())
                yield {"PGHOST": "127.0.0.1", "PGPORT": str(port), "PGUSER": "test", "PGDATABASE": "postgres"}
            finally:  # If it were killed, it would leave its shared memory behind.
                server.send_signal(signal.SIGINT)
                server.wait(PATIENCE)


def _within_reach_of_anyone(programs, copy):
    """The folder of PostgreSQL's programs, or of a copy if they lie in a private folder such as root's home."""
    if all(folder.stat().st_mode & stat.S_IXOTH for folder in programs.parents):
        return programs
    # They have their own path compiled in, which micromamba rewrites.
    clone = [program("micromamba"), "create", "--yes", "--quiet", "--prefix", copy, "--clone", programs.parent]
    subprocess.run(clone, check=True)
    return copy / "bin"


class DaskCluster:
    """``flags`` point a riskscale command at it. ``scheduler`` and each of ``workers`` is a ``Process``."""

    def __init__(self, folder, tls, extra_environment):
        self.folder, self.port, self.protocol = Path(folder), free_port(), "tls" if tls else "tcp"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.address, self.scheduler_file = f"{self.protocol}://127.0.0.1:{self.port}", self.folder / "scheduler.json"
        self.environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | dict(extra_environment or {})
        self.scheduler, self.workers, self._started = None, [], []
        self.security, self.tls_flags = None, []
        if tls:
            self.security, cert, key = Security.temporary(), self.folder / "cert.pem", self.folder / "key.pem"
            cert.write_text(self.security.tls_client_cert, "ascii")
            key.write_text(self.security.tls_client_key, "ascii")
            self.tls_flags = ["--tls-ca-file", str(cert), "--tls-cert", str(cert), "--tls-key", str(key)]
        self.flags = ["--scheduler", self.address, *self.tls_flags]

    def client(self):
        """A new client, which does not become the default one. Close it."""
        return Client(self.address, security=self.security, set_as_default=False, timeout=PATIENCE)

    def start_scheduler(self):
        """After ``kill_scheduler``, it comes back at the same address, with no workers."""
        self.scheduler_file.unlink(missing_ok=True)
        self.scheduler = self._start("scheduler", ["--port", self.port, "--scheduler-file", self.scheduler_file])
        self.scheduler.wait_until(self.scheduler_file.is_file)

    def kill_scheduler(self):
        """Its workers would exit by themselves, but only after a while."""
        self.scheduler.kill()
        while self.workers:
            self.kill_worker()

    def add_workers(self, count=1, *, threads=1, environment=None):
        """Returns them once they have joined."""
        flags = [self.address, "--no-nanny", "--nthreads", threads, "--local-directory", self.folder]
        added = [self._start("worker", flags, environment) for _ in range(count)]
        self.workers += added
        for worker in added:
            worker.wait_until(lambda log=worker.log: b"Registered to:" in log.read_bytes())
        return added

    def kill_worker(self, index=-1):
        """With SIGKILL. No nanny replaces it."""
        self.workers.pop(index).kill()

    def close(self):
        for process in self._started:
            process.kill()

    def _start(self, role, flags, extra_environment=None):
        command = [sys.executable, "-m", "dask", role, *flags, "--protocol", self.protocol, *self.tls_flags]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        log = self.folder / f"{role}-{len(self._started)}.log"
        self._started.append(Process(command, log, self.environment | dict(extra_environment or {})))
        return self._started[-1]


@contextmanager
def dask_cluster(folder, workers=2, *, threads=1, tls=False, environment=None):
    cluster = DaskCluster(folder, tls, environment)
    try:
        cluster.start_scheduler()
        cluster.add_workers(workers, threads=threads)
        yield cluster
    finally:
        cluster.close()
