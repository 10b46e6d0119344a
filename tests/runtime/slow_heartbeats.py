"""A scheduler's preload that retires its worker only while one of its heartbeats is waiting for an answer."""

import asyncio


def dask_setup(scheduler):
    answer, retire = scheduler.handlers["heartbeat_worker"], scheduler.handlers["retire_workers"]
    in_flight = asyncio.Event()

    async def answer_late(**heartbeat):
        response = answer(**heartbeat)
        in_flight.set()
        await asyncio.sleep(1)
        return response

    async def retire_in_mid_heartbeat(**workers):
        in_flight.clear()
        await in_flight.wait()
        return await retire(**workers)

    scheduler.handlers.update(heartbeat_worker=answer_late, retire_workers=retire_in_mid_heartbeat)
