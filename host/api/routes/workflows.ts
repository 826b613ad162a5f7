import type { Readable } from "node:stream";
import type { FastifyInstance, FastifyRequest } from "fastify";
import { NamesQuery } from "../../../proto/api/paging.ts";
import { type Failure, PcxError } from "../../../proto/failure.ts";
import { MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import * as api from "../../../proto/workflow/api.ts";
import { WorkflowSource } from "../../../proto/workflow/format.ts";
import { type Actor, actorOfRequest } from "../../core/auth/principal.ts";
import type { Engine } from "../../workflows/engine.ts";
import type { Workflows } from "../../workflows/workflows.ts";
import { type Route, type RouteRequest, route } from "../route.ts";
import { WebhookBodies } from "../webhook-bodies.ts";
import { listOf } from "./resources.ts";

/** Any caller may ask: what each may see and do is decided by its `workflows`. */
export function workflowRoutes(workflows: Workflows): Route[] {
  function operation<Query, Body, Reply = void>(
    id: string,
    endpoint: `${Route["method"]} /${string}`,
    definition: Omit<Route<Query, Body, Reply>, "id" | "method" | "path" | "needs" | "answer">,
    answer: (engine: Engine, actor: Actor, request: RouteRequest<Query, Body>) => Promise<NoInfer<Reply>>,
  ): Route {
    const [method, path] = endpoint.split(" ") as [Route["method"], string];
    const shared = { id, method, path, needs: "caller", maxBodyBytes: MAX_MESSAGE_BYTES } as const;
    return route({
      ...shared,
      ...definition,
      answer: async (request) => answer(await workflows.engine(), actorOfRequest(request), request),
    });
  }
  const pausing = (verb: "pause" | "unpause", summary: string): Route =>
    operation(
      `workflow.${verb}`,
      `POST /workflows/:name/${verb}`,
      { summary, reply: api.Workflow },
      ({ definitions }, actor, { name }) => definitions.setPaused(actor, name, verb === "pause"),
    );

  return [
    operation(
      "workflow.check",
      "POST /workflow-checks",
      { summary: "Check a workflow, and show what it would ask for", body: WorkflowSource, reply: api.Checked },
      ({ definitions }, actor, { body }) => definitions.check(actor, body),
    ),
    operation(
      "workflow.add",
      "POST /workflows",
      { summary: "Add a workflow, or a new version of one", body: WorkflowSource, reply: api.Added },
      ({ definitions }, actor, { body }) => definitions.add(actor, body),
    ),
    operation(
      "workflow.list",
      "GET /workflows",
      { summary: "List the workflows", query: NamesQuery, reply: listOf(api.Workflow) },
      async ({ definitions }, actor, { query }) => ({ items: await definitions.list(actor, query) }),
    ),
    operation(
      "workflow.get",
      "GET /workflows/:name",
      { summary: "Show a workflow, with its text and graph", query: api.WorkflowQuery, reply: api.WorkflowDetail },
      ({ definitions }, actor, { name, query }) => definitions.get(actor, name, query.version),
    ),
    operation(
      "workflow.delete",
      "DELETE /workflows/:name",
      { summary: "Delete a workflow and its approval. Its runs are kept" },
      ({ definitions }, actor, { name }) => definitions.remove(actor, name),
    ),
    pausing("pause", "Begin no more runs. Outlasts apply"),
    pausing("unpause", "Undo a pause"),
    operation(
      "workflow.setWebhookSecret",
      "PUT /workflows/:name/webhook",
      { summary: "Set or replace the secret of its webhook", body: api.NewWebhookSecret, reply: api.Webhook },
      ({ definitions }, actor, { name, body }) => definitions.setWebhookSecret(actor, name, body.secret),
    ),
    operation(
      "run.start",
      "POST /workflows/:name/runs",
      { summary: "Start a run", body: api.NewRun, reply: api.StartedRun, creates: true },
      ({ runs }, actor, request) =>
        workflows.starts.run(() => runs.start(actor, request.name, request.body), leaving(request)),
    ),
    operation(
      "run.list",
      "GET /runs",
      { summary: "List runs, newest first", query: api.RunsQuery, reply: api.RunsPage },
      ({ runs }, actor, { query }) => runs.list(actor, query),
    ),
    operation(
      "run.get",
      "GET /runs/:id",
      { summary: "Show a run, with each step's input, output and log", query: api.RunQuery, reply: api.Run },
      ({ runs }, actor, request) => runs.get(actor, request.name, request.query, leaving(request)),
    ),
    operation(
      "run.outline",
      "GET /runs/:id/outline",
      {
        summary: "Show or follow a run's graph and statuses, without its values",
        query: api.ChangesQuery,
        reply: api.RunOutline,
      },
      ({ runs }, actor, request) => runs.outline(actor, request.name, request.query, leaving(request)),
    ),
    operation(
      "run.values",
      "GET /runs/:id/values",
      { summary: "Show a run's own inputs, trigger and outputs, without its steps", reply: api.RunValues },
      ({ runs }, actor, { name }) => runs.values(actor, name),
    ),
    operation(
      "run.changes",
      "GET /runs/:id/changes",
      { summary: "Follow a run's statuses", query: api.ChangesQuery, reply: api.Changes },
      ({ runs }, actor, request) => runs.changes(actor, request.name, request.query, leaving(request)),
    ),
    operation(
      "run.cancel",
      "POST /runs/:id/cancel",
      { summary: "Cancel a run, its calls in flight, and the runs that it called" },
      ({ runs }, actor, { name }) => runs.cancel(actor, name),
    ),
    operation(
      "run.signal",
      "POST /runs/:id/signals",
      { summary: "Send a run a signal, which is kept until a step takes it", body: api.Signal },
      ({ runs }, actor, { name, body }) => runs.signal(actor, name, body),
    ),
    operation(
      "run.resume",
      "POST /runs/:id/resume",
      { summary: "Go on from the steps that failed, or release a held run. For a person only", body: api.Resumption },
      ({ runs }, actor, { name, body }) => runs.resume(actor, name, body),
    ),
  ];
}

function leaving({ onLeave }: RouteRequest): AbortSignal {
  const left = new AbortController();
  onLeave(() => left.abort());
  return left.signal;
}

/** Outside the API: a request has a signature in place of a token, and its body is needed byte for byte. */
export function serveWebhooks(
  server: FastifyInstance,
  workflows: Workflows,
  whyStale: () => Failure | undefined,
): void {
  void server.register(async (hooks) => {
    hooks.removeAllContentTypeParsers();
    const bodies = new WebhookBodies();
    hooks.addContentTypeParser("*", (_: FastifyRequest, body: Readable) => bodies.read(body));
    hooks.post<{ Params: { workspace: string; name: string }; Body?: Buffer }>(
      "/hooks/:workspace/:name",
      async ({ params, headers, body = Buffer.of() }, reply) => {
        const refusal = whyStale();
        if (refusal) throw new PcxError(refusal.code, refusal.detail);
        const answer = await workflows.receive({ ...params, headers, body });
        return reply.status(answer.status).send(answer.body);
      },
    );
  });
}
