"""Real Redis servers that replicate, and real sentinels that watch them, on loopback."""

from contextlib import ExitStack
from urllib.parse import quote

import redis

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port, wait_for
from deadhead.sandbox.redis_server import RedisServer

QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def replica_of(master, folder):
    client = redis.Redis(port=master.port, host="127.0.0.1")
    client.config_set("repl-diskless-sync-delay", 0)
    replica = RedisServer(folder, "--replicaof", "127.0.0.1", master.port, *QUICK_SYNC)
    wait_for(lambda: client.pipeline(False).publish("a", "b").wait(1, 200).execute()[1], "the replica to catch up")
    return replica


class SentinelGroup(ExitStack):
    """Three servers and three sentinels. With `certificate`, a file that also holds its key, all speak only TLS."""

    def __init__(self, folder, password="", certificate=None, sentinels_ask=True):
        super().__init__()
        self._folder, self._certificate = folder, certificate
        self._tls = {"ssl": True, "ssl_ca_certs": str(certificate)} if certificate else {}
        self._login = {"password": password} if password else {}
        self._sentinel_login = self._login if sentinels_ask else {}
        secret = [f'requirepass "{password}"', f'masterauth "{password}"'] if password else []
        ports, self._sentinel_ports = [free_port() for _ in range(3)], [free_port() for _ in range(3)]
        self.servers = {
            port: self._start(port, "appendonly yes", "repl-diskless-sync-delay 0", *secret, *role)
            for port, role in zip(ports, [[], *[[f"replicaof 127.0.0.1 {ports[0]}"]] * 2], strict=True)
        }
        self.servers[ports[0]].wait_until(lambda: self._has_replicas(ports[0], 2))
        watching = [
            f"sentinel monitor ledger 127.0.0.1 {ports[0]} 2",
            "sentinel down-after-milliseconds ledger 2000",
            "sentinel failover-timeout ledger 5000",
            *([f'sentinel auth-pass ledger "{password}"'] if password else []),
            *(secret[:1] if sentinels_ask else []),
        ]
        self.sentinels = [self._start(port, *watching, flags=["--sentinel"]) for port in self._sentinel_ports]
        self.await_health()
        hosts = ",".join(f"127.0.0.1:{port}" for port in self._sentinel_ports)
        login, tls = password and f":{quote(password, safe='')}@", f"&ssl_ca_certs={certificate}" if certificate else ""
        self.url = f"sentinel://{login}{hosts}/0?master=ledger{tls}"

    def sentinel(self, number=-1):
        return redis.Redis("127.0.0.1", self._sentinel_ports[number], protocol=2, **self._tls, **self._sentinel_login)

    @property
    def master(self):
        return self.servers[self.sentinel().sentinel_master("ledger")["port"]]

    def await_health(self):
        def healthy(number):
            try:
                sentinel = self.sentinel(number)
                state, replicas = sentinel.sentinel_master("ledger"), sentinel.sentinel_slaves("ledger")
            except redis.ConnectionError:
                return False
            linked = [each for each in replicas if each["flags"] == "slave" and each["master-link-status"] == "ok"]
            return state["num-other-sentinels"] == 2 and state["flags"] == "master" and len(linked) == 2

        wait_for(lambda: all(map(healthy, range(3))), "the sentinels to know every server", 90, interval=0.3)

    def _has_replicas(self, port, count):
        try:
            client = redis.Redis("127.0.0.1", port, **self._tls, **self._login)
            return client.pipeline(False).publish("a", "b").wait(count, 200).execute()[1] == count
        except redis.ConnectionError:
            return False

    def _start(self, port, *lines, flags=()):
        folder, pem = self._folder / str(port), self._certificate
        folder.mkdir(parents=True)
        tls = [f"tls-{name}-file {pem}" for name in ("cert", "key", "ca-cert")]
        listening = ["port 0", f"tls-port {port}", *tls, "tls-replication yes", "tls-auth-clients no"]
        settings = ["bind 127.0.0.1", f"dir {folder}", *(listening if pem else [f"port {port}"]), *lines]
        (folder / "redis.conf").write_text("\n".join(settings) + "\n")
        process = Process("redis", [find_binary("redis-server"), folder / "redis.conf", *flags], folder / "log")
        self.callback(process.kill)
        return process
