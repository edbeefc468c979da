"""Real Redis servers that replicate, and real sentinels that watch them, on loopback."""

from contextlib import ExitStack
from urllib.parse import quote

import redis

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port, wait_for
from deadhead.sandbox.redis_server import RedisServer

QUICK_SYNC = ("--repl-diskless-sync-delay", 0)
"""By default, a master waits five seconds for further replicas before it sends its data to the first."""
MASTER_NAME = "ledger"


def replica_of(master, folder):
    """Start a replica of a `RedisServer`, and return it once it has caught up."""
    client = redis.Redis(port=master.port, host="127.0.0.1")
    client.config_set("repl-diskless-sync-delay", 0)
    replica = RedisServer(folder, "--replicaof", "127.0.0.1", master.port, *QUICK_SYNC)
    wait_for(lambda: _count_confirming_replicas(client, expected=1), "the replica to catch up")
    return replica


def _count_confirming_replicas(client, expected):
    """Publish a message, which is replicated as a write is, and count the replicas that confirm it within 200 ms."""
    pipe = client.pipeline(transaction=False)
    pipe.publish("any-channel", "any message")
    pipe.wait(expected, 200)
    _, confirmations = pipe.execute()
    return confirmations


class SentinelGroup(ExitStack):
    """A master, two replicas and three sentinels. Closing the group kills them all.

    With `certificate`, a file that also holds its key, all of them speak only TLS. The servers ask for `password`, and
    with `sentinels_ask` the sentinels do too.
    """

    def __init__(self, folder, password="", certificate=None, sentinels_ask=True):
        super().__init__()
        self._folder = folder
        self._password = password
        self._certificate = certificate
        self._tls = {"ssl": True, "ssl_ca_certs": str(certificate)} if certificate else {}
        self._login = {"password": password} if password else {}
        self._sentinel_login = self._login if sentinels_ask else {}
        master_port, *replica_ports = (free_port() for _ in range(3))
        self._sentinel_ports = [free_port() for _ in range(3)]

        self.servers = {master_port: self._start_server(master_port)}
        for port in replica_ports:
            self.servers[port] = self._start_server(port, f"replicaof 127.0.0.1 {master_port}")
        self.servers[master_port].wait_until(lambda: self._has_replicas(master_port, 2))

        self.sentinels = [self._start_sentinel(port, master_port) for port in self._sentinel_ports]
        self.await_health()

        hosts = ",".join(f"127.0.0.1:{port}" for port in self._sentinel_ports)
        login = f":{quote(password, safe='')}@" if password else ""
        tls = f"&ssl_ca_certs={certificate}" if certificate else ""
        self.url = f"sentinel://{login}{hosts}/0?master={MASTER_NAME}{tls}"

    def sentinel(self, number=-1):
        """Return a client for one sentinel. The default is the last, so a test may kill the first."""
        return redis.Redis("127.0.0.1", self._sentinel_ports[number], protocol=2, **self._tls, **self._sentinel_login)

    @property
    def master(self):
        """The process that the sentinels name as the master now."""
        return self.servers[self.sentinel().sentinel_master(MASTER_NAME)["port"]]

    def await_health(self):
        """Wait until each sentinel knows the other sentinels, a working master and two linked replicas."""

        def is_healthy(number):
            try:
                sentinel = self.sentinel(number)
                master = sentinel.sentinel_master(MASTER_NAME)
                replicas = sentinel.sentinel_slaves(MASTER_NAME)
            except redis.ConnectionError:
                return False
            linked = [
                replica for replica in replicas if replica["flags"] == "slave" and replica["master-link-status"] == "ok"
            ]
            return master["num-other-sentinels"] == 2 and master["flags"] == "master" and len(linked) == 2

        wait_for(lambda: all(map(is_healthy, range(3))), "the sentinels to know every server", 90, interval=0.3)

    def _has_replicas(self, port, count):
        try:
            client = redis.Redis("127.0.0.1", port, **self._tls, **self._login)
            return _count_confirming_replicas(client, count) == count
        except redis.ConnectionError:
            return False

    def _start_server(self, port, *further_settings):
        settings = ["appendonly yes", "repl-diskless-sync-delay 0"]
        if self._password:
            settings += [f'requirepass "{self._password}"', f'masterauth "{self._password}"']
        return self._start(port, [*settings, *further_settings])

    def _start_sentinel(self, port, master_port):
        settings = [
            f"sentinel monitor {MASTER_NAME} 127.0.0.1 {master_port} 2",
            f"sentinel down-after-milliseconds {MASTER_NAME} 2000",
            f"sentinel failover-timeout {MASTER_NAME} 5000",
        ]
        if self._password:
            settings.append(f'sentinel auth-pass {MASTER_NAME} "{self._password}"')
        if self._sentinel_login:
            settings.append(f'requirepass "{self._password}"')
        return self._start(port, settings, flags=["--sentinel"])

    def _start(self, port, settings, flags=()):
        folder = self._folder / str(port)
        folder.mkdir(parents=True)
        if self._certificate:
            files = [f"tls-{name}-file {self._certificate}" for name in ("cert", "key", "ca-cert")]
            listening = ["port 0", f"tls-port {port}", *files, "tls-replication yes", "tls-auth-clients no"]
        else:
            listening = [f"port {port}"]
        lines = ["bind 127.0.0.1", f"dir {folder}", *listening, *settings]
        (folder / "redis.conf").write_text("\n".join(lines) + "\n")
        process = Process("redis", [find_binary("redis-server"), folder / "redis.conf", *flags], folder / "log")
        self.callback(process.kill)
        return process
