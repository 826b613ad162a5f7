"""The languages suite sets the id and the workers."""

import worker_pb2 as pb
from pcx_module import Context, Effect, Module

module = Module(id="worker", workers=None, version="1.0.0", proto="worker.proto", uses=["post-cortex.memory"])


@module.tool("/Worker/Wait", effect=Effect.READ)
async def wait(ctx: Context, job: pb.Job) -> None:
    await ctx.host.call("memory.get", {"key": "k"})


@module.tool("/Worker/Compute", effect=Effect.READ)
async def compute(ctx: Context, job: pb.Job) -> pb.Done:
    result = 1
    for step in range(job.steps):
        result = (result * 31 + step) % 1_000_003
    return pb.Done(result=result)


module.run()
