"""Each fault is a context manager: it breaks something on entry, and mends it on exit."""

import resource
import signal
from contextlib import contextmanager, suppress

from tests.support.processes import wait_for

FAULTS = {}


def fault(targets):
    """`targets` lists, for a system, what the fault can strike."""

    def register(inject):
        FAULTS[inject.__name__] = targets, contextmanager(inject)
        return inject

    return register


def _nodes(system):
    return system.nodes


def _replicas(system):
    return system.replicas


def _feeds(system):
    return system.relays


def _envoy(system):
    return [system.envoy]


def _database(system):
    return [system.database]


def _start(process):
    """As a kubelet would: a replica exits if it starts while the database is down."""

    def starts():
        with suppress(AssertionError):
            return process.start()

    wait_for(starts, f"{process.name} to start")


def _killed(process):
    process.kill()
    yield
    _start(process)


def _frozen(process):
    process.signal(signal.SIGSTOP)
    yield
    process.signal(signal.SIGCONT)


def _unable_to_write(process):
    """Every write to a file fails, its log included, as on a full disk."""
    limits = resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, limits)


def _broken(relay, how, only=b""):
    relay.only, relay.fault = only, how
    yield
    relay.fault = None


@fault(_nodes)
def kill_node(system, node, random):
    node.kill()
    yield
    node.start(ready=False)


@fault(_nodes)
def freeze_node(system, node, random):
    yield from _frozen(node)


@fault(_nodes)
def replace_node(system, node, random):
    assert node.terminate() == 0, node.log[-4000:]
    yield
    node.start(ready=False)


@fault(_nodes)
def replace_node_and_volume(system, node, random):
    random.choice([node.kill, node.terminate])()
    system.empty_volume_of(node)
    yield
    node.start(ready=False)


@fault(_nodes)
def damage_snapshot(system, node, random):
    node.kill()
    if files := sorted(it for it in node.cache_dir.iterdir() if it.suffix in (".base", ".overlay")):
        path = random.choice(files)
        content = bytearray(path.read_bytes())
        at = random.randrange(len(content))
        if random.random() < 0.5:
            del content[at:]
        else:
            content[at] ^= 1 << random.randrange(8)
        path.write_bytes(content)
    yield
    node.start(ready=False)


@fault(_nodes)
def fill_node_disk(system, node, random):
    yield from _unable_to_write(node)


@fault(_nodes)
def fill_node_disk_and_kill(system, node, random):
    yield from _unable_to_write(node)
    node.kill()
    node.start(ready=False)


@fault(_feeds)
def cut_feed(system, relay, random):
    yield from _broken(relay, "cut")


@fault(_feeds)
def slow_feed(system, relay, random):
    yield from _broken(relay, "slow")


@fault(_feeds)
def hang_feed(system, relay, random):
    yield from _broken(relay, "hang")


@fault(_feeds)
def silence_push(system, relay, random):
    yield from _broken(relay, "hang", only=b"/stream")


@fault(_replicas)
def kill_replica(system, replica, random):
    yield from _killed(replica)


@fault(_replicas)
def freeze_replica(system, replica, random):
    yield from _frozen(replica)


@fault(_replicas)
def fill_replica_disk(system, replica, random):
    yield from _unable_to_write(replica)


@fault(_envoy)
def kill_envoy(system, envoy, random):
    yield from _killed(envoy)


@fault(_envoy)
def freeze_envoy(system, envoy, random):
    yield from _frozen(envoy)


@fault(_database)
def kill_database(system, database, random):
    server = random.choice(database.servers)
    server.kill()
    yield
    server.start()
    database.primary.wait_for_standbys(len(database.standbys))


@fault(_database)
def freeze_database(system, database, random):
    frozen = random.choice([[database.primary], database.standbys])
    for server in frozen:
        server.signal(signal.SIGSTOP)
    try:
        yield
    finally:  # or it could not be stopped
        for server in frozen:
            server.signal(signal.SIGCONT)


@fault(_database)
def fail_over_database(system, database, random):
    database.primary.kill()
    yield
    database.fail_over()


@fault(_database)
def restore_database(system, database, random):
    database.restore()
    yield
