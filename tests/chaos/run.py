"""One run: work under faults, then calm, then the evidence."""

import asyncio
import contextlib
from random import Random

from tests.chaos import stores
from tests.chaos.agents import WAYS, Agents
from tests.chaos.commands import Commands
from tests.chaos.evidence import Evidence
from tests.chaos.exchange import Exchange
from tests.chaos.faults import Faults
from tests.chaos.fleet import Fleet
from tests.chaos.people import Settler, decide_requests, pause_routes
from tests.chaos.shop import Shop


class Run:
    def __init__(self, directory, seed, patience_s, payments, rest_s, *, is_plain):
        self._patience_s, self._rest_s = patience_s, rest_s
        self.evidence = Evidence()
        self.fleet = Fleet(directory, workers=1 if is_plain else 2)
        self.commands = commands = None if is_plain else Commands(directory)
        self.shop = Shop(self.evidence, Random(f"shop {seed}"), self.fleet.reach)
        self.exchange = Exchange(self.fleet, commands, Random(f"exchange {seed}"))
        ways = WAYS[:2] if is_plain else WAYS
        self.agents = Agents(self.evidence, self.exchange, ways, payments, Random(f"agents {seed}"))
        self.settler = Settler(self.evidence, self.shop, self.agents)
        self._random = Random(f"faults {seed}")
        self.faults = Faults(self.evidence.faults, self.fleet, commands, self._random, rest_s)
        self._is_stormy = True

    async def play(self, effects, faults, agents):
        leftovers = self.evidence.leftovers
        async with contextlib.AsyncExitStack() as running:
            await self.shop.listen(running)
            await self.fleet.start(self.shop.url, running)
            if self.commands:
                await self.commands.start(self.shop, running)
            try:
                async with (
                    asyncio.timeout(self._patience_s) as self._deadline,
                    asyncio.TaskGroup() as tasks,
                ):
                    onlookers = [*map(tasks.create_task, self._onlookers())]
                    work = self.agents.work
                    working = [
                        tasks.create_task(work(lambda: self._is_stormy)) for _ in range(agents)
                    ]
                    await self._storm(tasks, effects, faults)
                    await asyncio.wait(working)
                    self.settler.agents_retry = False
                    # What these errors leave behind, no later fault clears up by ending a lease.
                    for replica in self.fleet.replicas:
                        replica.link.fail("record", "before")
                    await self.agents.touch_every_account()
                    while await asyncio.to_thread(self._unrest):
                        await asyncio.sleep(0.2)
                    for onlooker in onlookers:
                        onlooker.cancel()
            except TimeoutError:
                leftovers.append(f"nothing came to an end for {self._patience_s} s")
                leftovers += [f"a fault still waits for {trap}" for trap in self.fleet.traps]
                leftovers += [f"{op.id} is stuck: {op.answers[-1:]}" for op in self.agents.busy]
                leftovers += self._unrest()
            self.evidence.states = stores.states(self.fleet.store.url)
            if self.commands and self.commands.admin:
                self.evidence.states |= await self.commands.states()
        await asyncio.sleep(0.1)  # for the links to wind down
        for log in (*self.fleet.logs(), *(self.commands.logs() if self.commands else ())):
            if b"traceback" in log.read_bytes().lower():
                leftovers.append(f"a traceback is logged in {log}")

    def _onlookers(self):
        yield self._watch_leases()
        yield decide_requests(self.fleet.admin, self.evidence)
        yield self.settler.work(self.fleet)
        if self.commands:
            yield self.settler.work(self.commands)

    def _unrest(self):
        unrest = self.fleet.idle_loops() + stores.unrest(self.fleet.store.url, self.evidence.lost)
        return unrest + (stores.unrest(self.commands.store_url, set()) if self.commands else [])

    async def _storm(self, tasks, effects, count):
        faults = self.faults

        def goes_on():
            return self._is_stormy

        on_records = faults.on_records(goes_on, self.evidence.ledger, self.evidence.lost)
        pausing = pause_routes(self.fleet.admin, self.evidence, self._random, goes_on, self._rest_s)
        on_the_store = (faults.on_links(goes_on), faults.on_steps(goes_on), on_records, pausing)
        on_the_store = [*map(tasks.create_task, on_the_store)]
        on_processes = tasks.create_task(
            faults.on_processes(count, lambda: len(self.shop.works) / effects)
        )
        progress = None
        while len(self.shop.works) < effects or not on_processes.done():
            await asyncio.sleep(0.05)
            if progress != (progress := (min(len(self.shop.works), effects), faults.dealt)):
                self._deadline.reschedule(asyncio.get_running_loop().time() + self._patience_s)
        self._is_stormy = self.shop.misbehaves = self.exchange.callers_are_hasty = False
        await asyncio.wait(on_the_store)
        for replica in self.fleet.replicas:
            replica.link.passed.clear()

    async def _watch_leases(self):
        spans = self.evidence.leased
        while True:
            await asyncio.sleep(0.1)
            if span := await asyncio.to_thread(self.fleet.leased):
                if spans and span[0] < spans[-1][1]:
                    spans[-1][1] = span[1]
                else:
                    spans.append(span)
