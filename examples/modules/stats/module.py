import numpy as np
from pcx_module import Context, Effect, Module, ModuleError
from stats.v1 import stats_pb2 as pb

TAIL_PERCENT = 95

module = Module(id="stats", version="0.1.0", proto="stats/v1/stats.proto", description="Sums up measurements.")


@module.tool("/example.stats.v1.Stats/Summarize", effect=Effect.READ)
async def summarize(ctx: Context, request: pb.SummarizeRequest) -> pb.Summary:
    if not request.values:
        raise ModuleError("invalid", "give at least one value")
    values = np.array(request.values)
    tail = np.percentile(values, TAIL_PERCENT, method="inverted_cdf")
    return pb.Summary(mean=float(values.mean()), deviation=float(values.std()), tail=float(tail))


module.run()
