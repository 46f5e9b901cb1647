"""Faults of the replicas, the database and Envoy, and of any server's log."""

import signal
import time

from chaos.faults.common import a_replica, fault, frozen, killed, long_lease, start, unable_to_write


def _envoy(system):
    return [(system.envoy,)]


def _database(system):
    return [(system.database,)]


@fault(a_replica)
def kill_replica(system, replica, random):
    with killed(replica):
        yield


@fault(a_replica)
def freeze_replica(system, replica, random):
    with frozen(replica):
        yield


@fault(a_replica)
def fill_replica_disk(system, replica, random):
    with unable_to_write(replica):
        yield


@fault(lambda system: [(it,) for it in (*system.replicas, *system.nodes) if it.is_rigged], (2, 3))
def block_log(system, process, random):
    process.block_log()
    system.after_recovery.callback(process.unblock_log)
    yield


@fault(lambda system: [("admin token",)])
def rotate_admin_token(system, _, random):
    api = system.api
    old, api.admin = api.admin, api.create_token(random, "admin")
    api.revoke_token(random, old)
    yield


@fault(_envoy)
def kill_envoy(system, envoy, random):
    with killed(envoy):
        yield


@fault(_envoy)
def freeze_envoy(system, envoy, random):
    with frozen(envoy):
        yield


@fault(_database)
def kill_database(system, database, random):
    server = random.choice(database.servers)
    server.kill()
    yield
    server.start()
    database.primary.wait_for_standbys(len(database.standbys))


@fault(_database)
def freeze_database(system, database, random):
    servers = random.choice([[database.primary], database.standbys])
    for server in servers:
        server.signal(signal.SIGSTOP)
    try:
        yield
    finally:  # or it could not be stopped
        for server in servers:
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


@fault(_database)
def restore_database_files(system, database, random):
    database.restore_files()
    yield


@fault(lambda system: [(system.database, *system.replicas, system.nodes[2])], (2, 5))
def restore_without_a_journal(system, database, random):
    """The only replica that knows of the latest writes is down, and the other serves."""
    ignorant, writer = random.sample(system.replicas, 2)
    ignorant.kill()
    with long_lease(system.nodes[2]):
        time.sleep(1)
        with killed(writer):
            random.choice([database.restore, database.restore_files])()
            start(ignorant)
            yield
