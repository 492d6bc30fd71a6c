"""Runs a chain of steps on another engine, and prints each run's seconds.

    peers.py dbos|temporal ADDRESS ROUTER HOST STEPS RUNS

ADDRESS is DBOS's database, or Temporal's server. Each step calls the function that Fissile's do.
"""

import asyncio
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.client import HTTPConnection

from dbos import DBOS
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

ENGINE, ADDRESS, ROUTER, HOST = sys.argv[1:5]
STEPS, RUNS = map(int, sys.argv[5:])
connection = HTTPConnection(ROUTER)


def call() -> str:
    connection.request("POST", "/trivial", headers={"Host": HOST})
    reply = connection.getresponse()
    assert reply.status == 200
    return reply.read().decode()


dbos_step = DBOS.step()(call)


@DBOS.workflow()
def dbos_chain() -> None:
    for _ in range(STEPS):
        dbos_step()


def run_dbos() -> None:
    DBOS(config={"name": "bench", "system_database_url": ADDRESS, "run_admin_server": False})
    DBOS.launch()
    for _ in range(RUNS):
        start = time.perf_counter()
        dbos_chain()
        print(time.perf_counter() - start)
    DBOS.destroy()


@activity.defn
def temporal_step() -> str:
    return call()


@workflow.defn
class TemporalChain:
    @workflow.run
    async def run(self) -> None:
        limit = timedelta(minutes=1)
        for _ in range(STEPS):
            await workflow.execute_activity(temporal_step, start_to_close_timeout=limit)


async def run_temporal() -> None:
    client = await Client.connect(ADDRESS)
    async with Worker(
        client,
        task_queue="bench",
        workflows=[TemporalChain],
        activities=[temporal_step],
        activity_executor=ThreadPoolExecutor(100),
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        for number in range(RUNS):
            start = time.perf_counter()
            await client.execute_workflow(TemporalChain.run, id=str(number), task_queue="bench")
            print(time.perf_counter() - start)


if ENGINE == "dbos":
    run_dbos()
else:
    asyncio.run(run_temporal())
