import { type Context, Effect, Module, type ToolOptions } from "../../bindings/typescript/index.ts";
import { parse } from "../../proto/validation.ts";
import { NewRun, Resumption, RunQuery, RunsQuery, Signal } from "../../proto/workflow/api.ts";
import { editorSchema, WorkflowSource } from "../../proto/workflow/format.ts";
import type { WorkflowPort } from "../../proto/workflow/port.ts";

const RPC = "/pcx.workflow.v1.Workflows";
/** Many of its calls only wait for a run. */
const CONCURRENCY = 4096;
const DRY_RUN_WAIT = "50s";

/** Any tool's arguments. Each has only those of its message. */
interface Request {
  readonly workflow: string;
  readonly run: string;
  readonly version?: number;
  readonly [other: string]: unknown;
}

/** The engine is the host's, and each step's call is made there as its workflow. */
export function createWorkflowModule(portFor: (call: Context) => Promise<WorkflowPort>): Module {
  const module = new Module({
    id: "post-cortex.workflow",
    version: "1.0.0",
    description: "Writes, checks and runs workflows, each within what a person approved for it.",
    proto: new URL("proto/workflow.proto", import.meta.url),
    concurrency: CONCURRENCY,
  });
  const tool = (
    name: string,
    options: ToolOptions,
    handle: (port: WorkflowPort, request: Request, ctx: Context) => Promise<unknown>,
  ): Module =>
    module.tool<Request>(`${RPC}/${name}`, options, async (ctx, request) => handle(await portFor(ctx), request, ctx));
  const acts = (effect: Effect, ...required: string[]): ToolOptions => ({ effect, required, reach: ["workflow"] });
  const { READ, WRITE, EXTERNAL } = Effect;

  tool("Schema", { effect: READ }, async () => editorSchema());
  tool("Check", acts(READ, "source"), (port, { source }) => port.check(parse(WorkflowSource, { source })));
  tool("Add", acts(WRITE, "source"), (port, { source }) => port.add(parse(WorkflowSource, { source })));
  tool("List", { effect: READ }, async (port) => ({ items: await port.list() }));
  tool("Get", acts(READ, "workflow"), (port, { workflow, version }) => port.get(workflow, version));
  tool("Delete", acts(WRITE, "workflow"), (port, { workflow }) => port.remove(workflow));
  tool("Pause", acts(WRITE, "workflow"), (port, { workflow }) => port.setPaused(workflow, true));
  tool("Unpause", acts(WRITE, "workflow"), (port, { workflow }) => port.setPaused(workflow, false));
  // A tool that starts or continues a run has the strongest effect that a run can have.
  tool("Start", { ...acts(EXTERNAL, "workflow"), idempotent: true }, async (port, { workflow, wait, ...run }, ctx) => {
    const query = parse(RunQuery, { wait });
    const started = await port.start(workflow, parse(NewRun, { idempotencyKey: ctx.idempotencyKey, ...run }));
    return query.wait ? port.getRun(started.id, query) : started;
  });
  tool("DryRun", acts(READ, "workflow"), async (port, { workflow, ...run }) => {
    const { id } = await port.start(workflow, parse(NewRun, { ...run, dry: true }));
    return port.getRun(id, { wait: DRY_RUN_WAIT });
  });
  tool("ListRuns", acts(READ), (port, query) => port.listRuns(parse(RunsQuery, query)));
  tool("GetRun", acts(READ, "run"), (port, { run, wait, step }) => port.getRun(run, parse(RunQuery, { wait, step })));
  tool("Cancel", acts(WRITE, "run"), (port, { run }) => port.cancel(run));
  tool(
    "Signal",
    { ...acts(EXTERNAL, "run", "signal"), idempotent: true },
    (port, { run, signal, payload }, { idempotencyKey }) =>
      port.signal(run, parse(Signal, { signal, payload, idempotencyKey })),
  );
  tool("Resume", { effect: EXTERNAL, required: ["run"] }, (port, { run, outputs }) =>
    port.resume(run, parse(Resumption, { outputs })),
  );
  return module;
}
