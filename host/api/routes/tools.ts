import { PassThrough } from "node:stream";
import { z } from "zod";
import { NamesQuery, pickPage } from "../../../proto/api/paging.ts";
import { type CallEvent, CallQuery, ModuleInfo, SettingsPatch, Tool } from "../../../proto/api/tools.ts";
import { failureOf, PcxError, resultOfError } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { shortName } from "../../../proto/module/declaration.ts";
import { isObject, type JsonObject, MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import { durationMs } from "../../../proto/units.ts";
import { callerPrincipal } from "../../core/auth/principal.ts";
import type { CallerCall } from "../../core/calls/caller-calls.ts";
import { saveSettings } from "../../core/catalog/saved-settings.ts";
import { listTools } from "../../core/catalog/views.ts";
import type { Modules } from "../../core/modules.ts";
import { Bytes, type Route, type RouteRequest, route } from "../route.ts";
import { listOf } from "./resources.ts";

export const DEFAULT_TIMEOUT = "60s";

/** The tool checks its own arguments, so they are not walked or copied here. */
const AnyObject = z.custom<JsonObject>(isObject, "the body must be a JSON object").meta({ type: "object" });

function callOf(request: RouteRequest<CallQuery, JsonObject>): CallerCall {
  const { identity, workspace, requestId, client, trace, onLeave, name: tool, body: input } = request;
  const { timeout = DEFAULT_TIMEOUT, idempotencyKey } = request.query;
  const timeoutMs = durationMs(timeout);
  return { identity, workspace, requestId, client, trace, onLeave, tool, input, idempotencyKey, timeoutMs };
}

export function toolRoutes(modules: Modules): Route[] {
  const { catalog, callerCalls: calls } = modules;
  return [
    route({
      id: "tool.list",
      method: "GET",
      path: "/tools",
      summary: "List the tools that the caller may call",
      needs: "caller",
      reply: listOf(Tool),
      answer: async ({ identity, workspace }) => ({
        items: await listTools(catalog, workspace, callerPrincipal(identity.caller)),
      }),
    }),
    route({
      id: "tool.call",
      method: "POST",
      path: "/tools/:name",
      summary: "Call a tool. The body holds its arguments",
      needs: "caller",
      query: CallQuery,
      body: AnyObject,
      maxBodyBytes: MAX_MESSAGE_BYTES,
      reply: AnyObject,
      answer: (request) => calls.call(callOf(request)),
    }),
    route({
      id: "tool.follow",
      method: "POST",
      path: "/tools/:name/follow",
      summary: "Call a tool. The reply is lines of JSON: each `progress`, then `result` or `failure`",
      needs: "caller",
      query: CallQuery,
      body: AnyObject,
      maxBodyBytes: MAX_MESSAGE_BYTES,
      reply: Bytes,
      answer(request) {
        const lines = new PassThrough();
        const line = (event: CallEvent<object>): string => `${stringifyJson(event)}\n`;
        calls.call({ ...callOf(request), onProgress: (progress) => lines.write(line({ progress })) }).then(
          (result) => lines.end(line({ result })),
          (error: unknown) => lines.end(line({ failure: { ...failureOf(error), result: resultOfError(error) } })),
        );
        return lines;
      },
    }),
    route({
      id: "module.list",
      method: "GET",
      path: "/modules",
      summary: "List the modules, each with what it asks for and what it was given",
      needs: "person",
      query: NamesQuery,
      reply: listOf(ModuleInfo),
      async answer({ workspace, query }) {
        const names = pickPage(catalog.names(workspace), String, query);
        return { items: await Promise.all(names.map((name) => modules.view(workspace, name))) };
      },
    }),
    route({
      id: "module.get",
      method: "GET",
      path: "/modules/:name",
      summary: "Show a module",
      needs: "person",
      reply: ModuleInfo,
      answer: ({ workspace, name }) => modules.view(workspace, shortName(name)),
    }),
    route({
      id: "module.saveSettings",
      method: "PATCH",
      path: "/modules/:name/settings",
      summary: "Save settings that pcx.yaml does not give: those sent replace the stored ones, and null removes one",
      needs: "admin",
      body: SettingsPatch,
      reply: ModuleInfo,
      async answer({ workspace, name: id, body, change }) {
        const name = shortName(id);
        const { settingsSchema, problem = "it is switched off" } = await modules.view(workspace, name);
        if (!settingsSchema)
          throw new PcxError("conflict", `module ${name} cannot say what its settings are: ${problem}`);
        await change(`save settings of module ${name}`, (transaction) =>
          saveSettings(transaction, { workspace, name }, settingsSchema, body),
        );
        return modules.view(workspace, name);
      },
    }),
  ];
}
