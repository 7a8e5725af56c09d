"""A client wired straight to the fake cloud, on virtual time."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from aiogce.certificates import translated
from aiogce.client import Compute
from aiogce.operations import Operations
from aiogce.refs import Ref
from fakegce import Cloud, uniform


class Rig:
    def __init__(self, clock):
        self.cloud = Cloud(clock=clock, latency=uniform(1))
        self.sent = []
        self.unreachable = False
        self.tasks = []
        self._spans = InMemorySpanExporter()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self.compute = Compute(self, provider.get_tracer("test"))
        self.operations = Operations(self.compute, self.spawn)

    async def send(self, collection, method, params, body):
        await asyncio.sleep(0)
        self.sent.append(dict(params))
        if self.unreachable:
            raise ConnectionRefusedError
        return translated(self.cloud.call, collection, method, params, body)

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))
        return self.tasks[-1]

    def address(self, name="ip", scope="global"):
        return Ref(self.cloud.project, scope, "addresses", name)

    async def reserve(self, name="ip", scope="global"):
        await self.operations.write(self.address(name, scope), "insert", {"name": name})

    @property
    def polls(self):
        return [call for call in self.cloud.calls if call.collection.endswith("Operations")]

    @property
    def spans(self):
        return self._spans.get_finished_spans()


@pytest.fixture
async def rig(virtual_time):
    rig = Rig(virtual_time)
    yield rig
    for task in rig.tasks:
        task.cancel()
    await asyncio.gather(*rig.tasks, return_exceptions=True)
