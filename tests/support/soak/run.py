"""Sends the load, causes the faults, and keeps the figures."""

import asyncio
import contextlib
import itertools
import random
import signal
import statistics
import time
from collections import Counter

import psutil
from watched_envoy import watched_envoy

from soak.cases import make
from soak.clients import Http1, Http2
from soak.outcomes import outcome
from soak.rig import Backend, Listeners
from soak.servers import FaultyProxy, Origin

REQUESTS_PER_SECOND = 25
MOST_AT_ONCE = 24
WARM_UP_REQUESTS = 80
CALM = 0.45


class Run:
    def __init__(self, folder, seconds, seed):
        self.folder, self.seconds, self.seed = folder, seconds, seed
        self.numbers, self.rng = itertools.count(1), random.Random(seed)
        # By the kind of case and its outcome.
        self.outcomes, self.forms, self.restarts = Counter(), Counter(), Counter()
        self.faults, self.memory = [], []

    async def go(self):
        with contextlib.ExitStack() as stack:
            await self.start(stack)
            # Nobody leaves during the warm-up, so each exchange's ending is known.
            await self.load(lambda sent: sent < WARM_UP_REQUESTS, may_leave=False)
            self.warm_up = (self.outcomes.copy(), await self.settled_counters())

            self.started, self.is_restarting = time.monotonic(), True
            load = self.load(lambda _: self.progress() < 1, may_leave=True)
            await asyncio.gather(load, self.restart(), self.reconfigure(), self.measure())
            self.counters = await self.settled_counters()
            self.stats = self.envoy.stats("^(wasm\\.|http\\.toolgate|extension_config)")
            await asyncio.to_thread(self.backend.stop, signal.SIGTERM)
        return self

    async def start(self, stack):
        self.origin, self.proxy = await Origin().listen(), await FaultyProxy(self.seed).listen()
        stack.callback(self.origin.server.close)
        stack.callback(self.proxy.server.close)
        self.backend, self.listeners = Backend(self.folder, self.proxy), Listeners(self.folder)
        stack.callback(self.backend.close)
        self.backend.start()
        ports, rework = (self.origin.port, self.proxy.port), self.listeners.rework
        self.envoy = stack.enter_context(watched_envoy(self.folder, *ports, rework=rework))
        self.clients = {}
        for name, port in self.listeners.ports.items():
            self.clients[name, 1] = Http1(port)
            self.clients[name, 2] = Http2(*await asyncio.open_connection("127.0.0.1", port))
        for client in self.clients.values():
            stack.callback(client.close)

    def progress(self):
        """From 0 to 1. On a slow machine it waits at `CALM` for the last restart."""
        share = (time.monotonic() - self.started) / self.seconds
        return min(share, CALM) if self.is_restarting else share

    async def load(self, goes_on, may_leave):
        tasks, sent = set(), 0
        while goes_on(sent):
            assert self.envoy.process.poll() is None, f"Envoy crashed: see {self.envoy.log}"
            if len(tasks) < MOST_AT_ONCE:
                case = make(self.seed, next(self.numbers), may_leave)
                tasks.add(asyncio.create_task(self.exchange(case)))
                sent += 1
            await asyncio.sleep(self.rng.expovariate(REQUESTS_PER_SECOND))
            done = {task for task in tasks if task.done()}
            await asyncio.gather(*done)
            tasks -= done
        await asyncio.gather(*tasks)

    async def exchange(self, case):
        self.origin.cases[case.path] = case
        seen = await self.clients[case.listener, case.version].ask(case)
        if seen.ending != "whole":
            # For what is still on its way to the LLM.
            await asyncio.sleep(0.3)
        name = outcome(case, seen)
        kind = "injected" if case.is_injected else "clean"
        self.outcomes["observed" if case.action == "observe" else kind, name] += 1
        self.forms[case.form, case.listener, case.version] += 1
        if name.isupper():
            self.faults.append(f"{name}: {case}\n  {seen}\n  {bytes(seen.body[:600])}")
        asyncio.get_running_loop().call_later(30, self.origin.cases.pop, case.path)

    async def restart(self):
        """Only early on, so that one process lives through the second half."""
        rounds = max(2, round(self.seconds / 50))
        for index, how in zip(range(rounds), itertools.cycle([signal.SIGTERM, signal.SIGKILL])):
            due = 0.35 * (index + self.rng.uniform(0.2, 0.8)) / rounds
            await asyncio.sleep((due - self.progress()) * self.seconds)
            await asyncio.to_thread(self.backend.stop, how)
            await asyncio.sleep(self.rng.uniform(0.1, 0.5))
            await asyncio.to_thread(self.backend.start)
            self.restarts[how.name] += 1
            await asyncio.sleep(1)
        self.started = max(self.started, time.monotonic() - CALM * self.seconds)
        self.is_restarting = False

    async def reconfigure(self):
        """New VMs come only early on too, since each would hide a leak in the last."""
        due = [0.1, 0.2, 0.3] if self.seconds >= 60 else [0.2]
        while self.progress() < 1:
            in_new_vm = bool(due) and self.progress() > due[0]
            due = due[in_new_vm:]
            self.listeners.change(in_new_vm)
            await asyncio.sleep(self.rng.uniform(0.2, 2))

    async def measure(self):
        while (progress := self.progress()) < 1:
            if progress > 0.5:
                programs = {"Envoy": self.envoy.process, "backend": self.backend.process}
                for name, process in programs.items():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        size = psutil.Process(process.pid).memory_info().rss / (1 << 20)
                        self.memory.append((name, progress, size))
            await asyncio.sleep(0.25)

    def mebibytes(self, program):
        """Its usual size early in the second half, and at the end."""

        def during(start, end):
            sizes = (it for name, at, it in self.memory if name == program and start < at < end)
            return statistics.median(sizes)

        return during(0.55, 0.7), during(0.85, 1)

    async def settled_counters(self):
        """Once Envoy has let go of every request."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            await asyncio.sleep(0.2)
            if not any(self.envoy.stats("http.toolgate.downstream_rq_active").values()):
                break
        await asyncio.sleep(0.2)
        return self.envoy.counters()
