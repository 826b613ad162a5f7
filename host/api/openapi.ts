import { z } from "zod";
import { FAILURE_CODES } from "../../proto/failure.ts";
import { PROBLEM_TYPE } from "../../proto/http.ts";
import { VERSION } from "../../proto/version.ts";
import { describeStanding } from "../principal.ts";
import { BYTES_TYPE, Bytes, type OpenRoute, type Route } from "./route.ts";

export const API_ROOT = "/api/v1";

const Problem = z.object({
  title: z.string(),
  status: z.number(),
  code: z.enum(FAILURE_CODES),
  detail: z.string(),
  requestId: z.string(),
});
const PARAMETER = /:(\w+)/g;
const TEXT = { type: "string" };

function schemaOf(schema: z.ZodType, io: "input" | "output"): z.core.JSONSchema.BaseSchema {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io, unrepresentable: "any" });
  return rest;
}

function contentOf(schema: z.ZodType, io: "input" | "output"): object {
  return schema === Bytes ? { [BYTES_TYPE]: {} } : { "application/json": { schema: schemaOf(schema, io) } };
}

function parametersOf({ path, query }: Route | OpenRoute): object[] {
  const inQuery = Object.entries((query && schemaOf(query, "output").properties) ?? {});
  return [
    ...Array.from(path.matchAll(PARAMETER), ([, name]) => ({ name, in: "path", required: true, schema: TEXT })),
    { name: "workspace", in: "query", description: "Default: the caller's own.", schema: TEXT },
    ...inQuery.map(([name, schema]) => ({ name, in: "query", schema })),
  ];
}

function operationOf(route: Route | OpenRoute): object {
  const { id, summary, needs, body, reply, creates, redirects } = route;
  const success = reply
    ? { [creates ? 201 : 200]: { description: "Done.", content: contentOf(reply, "output") } }
    : { [redirects ? 303 : 204]: { description: "Done." } };
  return {
    operationId: id,
    summary,
    description: `For ${needs ? describeStanding(needs) : "a browser, with no token"}.`,
    security: needs ? undefined : [],
    parameters: parametersOf(route),
    requestBody: body && { required: true, content: contentOf(body, "input") },
    responses: { ...success, default: { $ref: "#/components/responses/problem" } },
  };
}

export function openApiDocument(routes: readonly (Route | OpenRoute)[]): object {
  const paths: Record<string, object> = {};
  for (const route of routes) {
    const path = API_ROOT + route.path.replace(PARAMETER, "{$1}");
    paths[path] = { ...paths[path], [route.method.toLowerCase()]: operationOf(route) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "pcx", version: VERSION },
    security: [{ token: [] }],
    paths,
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
      responses: {
        problem: {
          description: "Refused or failed.",
          content: { [PROBLEM_TYPE]: { schema: schemaOf(Problem, "output") } },
        },
      },
    },
  };
}
