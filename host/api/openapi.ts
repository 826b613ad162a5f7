import { z } from "zod";
import { VERSION } from "../../platform/version.ts";
import { FAILURE_CODES } from "../../proto/failure.ts";
import { PROBLEM_TYPE } from "../../proto/http.ts";
import { describeAccess } from "../core/auth/identity.ts";
import { BYTES_TYPE, Bytes, type OpenRoute, type Route } from "./route.ts";
import { type SchemaSide, Schemas } from "./schemas.ts";

export const API_ROOT = "/api/v1";

const Problem = z.object({
  title: z.string(),
  status: z.number(),
  code: z.enum(FAILURE_CODES),
  approval: z.string().optional().describe("The question that a `confirm` rule asked about the call."),
  detail: z.string(),
  requestId: z.string(),
  result: z.looseObject({}).optional().describe("If an MCP server's tool reported the error: its whole result."),
});
const PARAMETER = /:(\w+)/g;
const TEXT = { type: "string" };

function contentOf(schemas: Schemas, schema: z.ZodType, io: SchemaSide): object {
  return schema === Bytes ? { [BYTES_TYPE]: {} } : { "application/json": { schema: schemas.of(schema, io) } };
}

function parametersOf(schemas: Schemas, { path, query }: Route | OpenRoute): object[] {
  const inQuery = Object.entries((query && schemas.of(query, "output").properties) ?? {});
  return [
    ...Array.from(path.matchAll(PARAMETER), ([, name]) => ({ name, in: "path", required: true, schema: TEXT })),
    { $ref: "#/components/parameters/workspace" },
    ...inQuery.map(([name, schema]) => ({ name, in: "query", schema })),
  ];
}

function operationOf(schemas: Schemas, route: Route | OpenRoute): object {
  const { id, summary, needs, body, reply, creates, redirects } = route;
  const success = reply
    ? { [creates ? 201 : 200]: { description: "Done.", content: contentOf(schemas, reply, "output") } }
    : { [redirects ? 303 : 204]: { description: "Done." } };
  return {
    operationId: id,
    summary,
    description: `For ${needs ? describeAccess(needs) : "a browser, with no token"}.`,
    security: needs ? undefined : [],
    parameters: parametersOf(schemas, route),
    requestBody: body && { required: true, content: contentOf(schemas, body, "input") },
    responses: { ...success, default: { $ref: "#/components/responses/problem" } },
  };
}

export function openApiDocument(routes: readonly (Route | OpenRoute)[]): object {
  const schemas = new Schemas();
  const paths: Record<string, object> = {};
  for (const route of routes) {
    const path = API_ROOT + route.path.replace(PARAMETER, "{$1}");
    paths[path] = { ...paths[path], [route.method.toLowerCase()]: operationOf(schemas, route) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "pcx", version: VERSION },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
      schemas: schemas.named,
      parameters: {
        workspace: { name: "workspace", in: "query", description: "Default: the caller's own.", schema: TEXT },
      },
      responses: {
        problem: {
          description: "Refused or failed.",
          content: { [PROBLEM_TYPE]: { schema: schemas.of(Problem, "output") } },
        },
      },
    },
  };
}
