"""One episode: random events on a small fleet, with the promises checked after each."""

from collections import Counter, deque
from random import Random

from authz.node.sync.state import Terms
from simulation.control import KEYS, Database, Replica
from simulation.node import SETTINGS, Machine

START = 1_800_000_000.0
EPISODE_STEPS = 2000

_CLOCK_STEPS = (-40 * 86_400, -3600, 0, 0, 25 * 3600, 40 * 86_400)
_OPEN_RECEIPTS = 6


class Violation(AssertionError):
    pass


class World:
    def __init__(self, seed):
        random = self.random = Random(seed)
        self.seed, self.now, self.counts = seed, START, Counter()
        self.trace = deque(maxlen=60)
        self.db = Database(int(START * 1e6), "ab")
        self.backup = self.standby = self.db.backup()
        self.replicas = [Replica(self, name) for name in "ab"]
        self.machines = [
            Machine(self, f"node-{number}", random.random() < 0.8, random.random() < 0.3)
            for number in range(4)
        ]
        self.in_flight = []  # each a function that delivers a message
        self.last_write = {}  # by key: its version and state, or None if it was never answered
        self.open_receipts = deque(maxlen=_OPEN_RECEIPTS)
        self.confirmed = {}  # by key: its state, and the instances that the receipt excuses
        # Versions order lost writes by the replicas' clocks, which must be right at start.
        self.restores = random.random() < 0.6
        # Each episode has its own mix, so that some are calm enough for long stories to finish.
        self.events = [*_ROUTINE, *_SLOW, *_FAULTS]
        storm = random.choice([0.3, 1, 3])
        self.weights = [
            *_ROUTINE.values(),
            *(it * random.choice([0.1, 0.5, 2]) for it in _SLOW.values()),
            *(it * storm * random.choice([0, 0.3, 1]) for it in _FAULTS.values()),
        ]

    def run(self, steps=EPISODE_STEPS):
        for event in self.random.choices(self.events, self.weights, k=steps):
            self.now += self.random.random() / 10
            self.step(event)
        self._settle()

    def step(self, event):
        machine, replica = self.random.choice(self.machines), self.random.choice(self.replicas)
        self.trace.append((round(self.now - START, 2), event.__name__, machine.name, replica.name))
        self.counts[event.__name__] += 1
        event(self, machine, replica)
        self._check_nodes()

    def send(self, request):
        if not request.process.machine.is_cut_off:
            self.in_flight.append(lambda: self._receive(request))

    def _receive(self, request):
        replica = self.random.choice(self.replicas)
        if not replica.up:
            return
        if request.kind == "sign_off":
            replica.sign_off(request.claim)
        elif (basis := replica.see(request.claim, request.acked)) is None:
            self._reply(request, lambda: request.process.refused(request))
        else:
            life = replica.watch
            self.in_flight.append(
                lambda: (
                    replica.up and replica.watch is life and self._answer(request, replica, basis)
                )
            )

    def _answer(self, request, replica, basis):
        if basis[0] != self.db.incarnation:
            return self._receive(request)
        changes = None
        if request.kind == "walk":
            changes = replica.snapshot()
        elif request.store:
            changes = replica.changes(request.store.version)
            self.counts["provisional answers"] += bool(changes and changes.provisional)
        return self._reply(request, lambda: request.process.answered(request, changes))

    def _reply(self, request, action):
        machine = request.process.machine
        if not machine.is_cut_off:
            self.in_flight.append(lambda: machine.process is request.process and action())

    def _check_nodes(self):
        """Promises 2 and 5: a node that may admit a key holds each confirmed write."""
        for machine in self.machines:
            if (process := machine.process) and process.may_admit:
                for key, (state, excused) in self.confirmed.items():
                    if (
                        process.store.states[key] != state
                        and process.state.instance.id not in excused
                    ):
                        self.fail(
                            f"{machine.name} does not hold key {key} as {state}, which is confirmed"
                        )

    def check_database(self):
        """Promise 5: once no journal is awaited, no acknowledged write is missing."""
        if not self.db.journals.awaited:
            for key, write in self.last_write.items():
                if write and self.db.rows[key]["state"] != write[1]:
                    self.fail(f"the database has lost that key {key} is {write[1]}")

    def check_leases(self):
        """The rule behind promise 2, and behind `stops_writes_at`: no lease outlasts its record."""
        if self.db.journals.awaited:
            return
        for machine in self.machines:
            # The one on disk counts too, since a restart with any settings may take it up.
            standings = [machine.snapshot and machine.standing]
            if (process := machine.process) and process.may_admit:
                renewed_at, ages = process.state.lease
                standings.append((process.state.instance, (renewed_at, Terms.of(ages), 0)))
            for instance, grant in filter(None, standings):
                if grant and self.now - grant[0] <= grant[1].max_policy_age:
                    self._check_record(machine.name, instance.id, grant[1])

    def _check_record(self, name, instance_id, terms):
        member = self.db.members.get((name, instance_id))
        if member is None or member.is_closed:
            self.fail(f"{name} has a lease, and no open record")
        if min(terms) > member.writes_for or terms.max_policy_age > member.reads_for:
            self.fail(f"{name} has looser limits than its record")

    def fail(self, message):
        lines = (f"  {at:>9} {event} {node} {replica}" for at, event, node, replica in self.trace)
        raise Violation("\n".join([f"episode {self.seed}: {message}, after", *lines]))

    def _settle(self):
        """With everything mended, every node must serve again, and a receipt be confirmed."""
        for replica in self.replicas:
            if not replica.up:
                replica.start()
        for machine in self.machines:
            machine.is_cut_off = machine.is_disk_full = False
            if not (machine.process and machine.process.is_listening):
                machine.start()
        version = None
        for _ in range(80):
            self.now += 5
            for replica in self.replicas:
                replica.mirror()
            version = version or self.replicas[0].write(0, self.db.rows[0]["state"], False)
            for machine in self.machines:
                machine.process.sync()
                machine.process.save_a_little()
            while self.in_flight:
                self.in_flight.pop(0)()
            self._check_nodes()
            self.check_database()
            is_serving = all(machine.process.may_admit for machine in self.machines)
            if self.replicas[0].receipt(version) is not None and is_serving:
                return
        self.fail("the fleet did not recover")


def deliver(world, machine, replica):
    """Mostly in order, but a message can wait for a long time."""
    if messages := world.in_flight:
        is_late = world.random.random() < 0.1
        messages.pop(
            0 if is_late else world.random.randrange(max(len(messages) - 3, 0), len(messages))
        )()


def poll(world, machine, replica):
    if machine.process:
        machine.process.sync()


def save(world, machine, replica):
    if machine.process:
        machine.process.save_a_little()


def start_node(world, machine, replica):
    if not machine.process:
        machine.start()


def upkeep(world, machine, replica):
    if replica.up:
        world.random.choice([replica.flush, replica.flush, replica.check_in, replica.age])()
        world.check_database()
        world.check_leases()


def mirror(world, machine, replica):
    if replica.up:
        replica.mirror()


def write(world, machine, replica):
    if replica.up:
        key, state = world.random.choice(KEYS), world.random.choice(["active", "disabled"])
        version = replica.write(key, state, dies_before_journal=world.random.random() < 0.02)
        world.confirmed.pop(key, None)
        world.last_write[key] = (version, state) if replica.up else None
        world.open_receipts.append((key, version))


def read_receipt(world, machine, replica):
    if replica.up and world.open_receipts:
        key, version = receipt = world.random.choice(world.open_receipts)
        if version in world.db.log and (forgotten := replica.receipt(version)) is not None:
            world.open_receipts.remove(receipt)
            world.counts["confirmed receipts"] += 1
            if (last := world.last_write[key]) and last[0] == version:
                world.confirmed[key] = last[1], forgotten


def mend(world, machine, replica):
    machine.is_cut_off = machine.is_disk_full = False


def start_replica(world, machine, replica):
    if not replica.up:
        replica.wall_error *= not world.restores
        replica.start()


def lose_message(world, machine, replica):
    if world.in_flight:
        del world.in_flight[world.random.randrange(len(world.in_flight))]


def cut_off(world, machine, replica):
    machine.is_cut_off = True


def fill_disk(world, machine, replica):
    machine.is_disk_full = True


def kill_node(world, machine, replica):
    machine.process = None


def stop_node(world, machine, replica):
    if machine.process and machine.process.is_listening:
        machine.process.stop()


def reload(world, machine, replica):
    machine.ages = world.random.choice(SETTINGS)
    if machine.process:
        machine.process.state.reconfigure(machine.ages)


def copy_volume(world, machine, replica):
    source = world.random.choice(world.machines)
    if source is not machine and machine.persists and source.persists:
        machine.process = None
        machine.take_copy_of(source)


def forget_node(world, machine, replica):
    present = [member for member in world.db.members.values() if member.left_how is None]
    if replica.up and present:
        replica.forget(world.random.choice(present))


def kill_replica(world, machine, replica):
    replica.up = False


def step_clock(world, machine, replica):
    replica.wall_error = world.random.choice(_CLOCK_STEPS)


def let_time_pass(world, machine, replica):
    world.now += world.random.choice([5, 20, 70, 220])


def back_up(world, machine, replica):
    world.backup = world.db.backup()


def restore(world, machine, replica):
    if world.restores:
        run = world.db.run
        world.db = world.backup.backup()
        world.db.run = run + 1
        world.standby = world.db.backup()


def lose_a_replica_and_restore(world, machine, replica):
    kill_replica(world, machine, replica)
    restore(world, machine, replica)


def replicate(world, machine, replica):
    world.standby = world.db.backup()


def fail_over(world, machine, replica):
    """The standby has every write to the feed, which waits for it, but not those to the fleet."""
    db, standby = world.db, world.standby
    db.members, db.checked_on = dict(standby.members), dict(standby.checked_on)
    db.departures, db.run = standby.departures, db.run + 1


_ROUTINE = {
    deliver: 110,
    poll: 20,
    save: 40,
    upkeep: 14,
    write: 3,
    read_receipt: 10,
    mend: 3,
    replicate: 1,
}
# Each episode has more or less of each, from a tenth to twice as much.
_SLOW = {start_node: 4, start_replica: 3, mirror: 1.5}
_FAULTS = {
    lose_message: 3,
    cut_off: 2,
    fill_disk: 0.5,
    kill_node: 1.5,
    stop_node: 2,
    reload: 2,
    copy_volume: 0.4,
    forget_node: 0.4,
    kill_replica: 0.8,
    step_clock: 0.6,
    let_time_pass: 1.5,
    back_up: 0.5,
    restore: 0.5,
    lose_a_replica_and_restore: 0.5,
    fail_over: 0.4,
}
