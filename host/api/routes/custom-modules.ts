import { PassThrough } from "node:stream";
import { z } from "zod";
import type { Blobs } from "../../../mesh/mesh.ts";
import { lazy } from "../../../platform/descriptors.ts";
import { type InstallEvent, Review, ReviewQuery, Rollback } from "../../../proto/api/custom-modules.ts";
import { ModuleInfo } from "../../../proto/api/tools.ts";
import { failureOf } from "../../../proto/failure.ts";
import { stringifyJson } from "../../../proto/json.ts";
import { isObject, type JsonObject, MAX_MESSAGE_BYTES } from "../../../proto/module/json.ts";
import { MINUTE } from "../../../proto/units.ts";
import { removeModule, rollBack, rollbackTarget, setDisabled } from "../../core/catalog/custom-versions.ts";
import { viewOfModule } from "../../core/catalog/views.ts";
import type { Modules } from "../../core/modules.ts";
import type { Store } from "../../core/store/store.ts";
import { Bytes, type Route, route } from "../route.ts";

const loadReview = lazy(() => import("../../installer/review.ts"));

const INSTALL_TIMEOUT_MS = 30 * MINUTE;
const Folder = z.custom<JsonObject>(isObject, "the body must be a JSON object").meta({ type: "object" });

export function customModuleRoutes(store: Store, modules: Modules, blobs: Blobs): Route[] {
  const { catalog, callerCalls } = modules;
  const withProgress = (verb: "install" | "test"): Route =>
    route({
      id: `module.${verb}`,
      method: "POST",
      path: `/modules/${verb}`,
      summary: `Call the tool modules.${verb}. The reply is lines of JSON: each \`progress\`, then \`result\` or \`failure\``,
      needs: "caller",
      body: Folder,
      maxBodyBytes: MAX_MESSAGE_BYTES,
      reply: Bytes,
      answer({ identity, workspace, requestId, client, onLeave, body: input }) {
        const lines = new PassThrough();
        const line = (event: InstallEvent<object>): string => `${stringifyJson(event)}\n`;
        const request = { identity, workspace, requestId, client, onLeave, input, timeoutMs: INSTALL_TIMEOUT_MS };
        const onLog = ({ level, message }: { level: string; message: string }): unknown =>
          level === "info" && lines.write(line({ progress: message }));
        callerCalls.call({ ...request, tool: `modules.${verb}`, onLog }).then(
          (result) => lines.end(line({ result })),
          (error: unknown) => lines.end(line({ failure: failureOf(error) })),
        );
        return lines;
      },
    });

  const switchRoute = (verb: "disable" | "enable", summary: string): Route =>
    route({
      id: `module.${verb}`,
      method: "POST",
      path: `/modules/:name/${verb}`,
      summary,
      needs: "approver",
      reply: ModuleInfo,
      async answer({ workspace, name, change }) {
        await change(`${verb} module ${name}`, (edit) => setDisabled(edit, { workspace, name }, verb === "disable"));
        return viewOfModule(catalog, workspace, name);
      },
    });

  return [
    withProgress("install"),
    withProgress("test"),
    route({
      id: "module.review",
      method: "GET",
      path: "/modules/:name/review",
      summary: "Show a version of a custom module: its code, and its difference from the one that serves",
      needs: "person",
      query: ReviewQuery,
      reply: Review,
      async answer({ workspace, name, query }) {
        const { reviewOf } = await loadReview();
        await store.replica.catchUp();
        return reviewOf(store.documents, blobs, { workspace, name }, query.number);
      },
    }),
    route({
      id: "module.rollback",
      method: "POST",
      path: "/modules/:name/rollback",
      summary: "Let a version that was approved before serve again",
      needs: "approver",
      body: Rollback,
      reply: ModuleInfo,
      async answer({ workspace, name, body, change }) {
        await store.replica.catchUp();
        const target = rollbackTarget(store.documents, { workspace, name }, body.number);
        await modules.startAhead(target);
        await change(`roll back module ${name} to ${target.version}`, (edit) => rollBack(edit, target, target.number));
        return viewOfModule(catalog, workspace, name);
      },
    }),
    switchRoute("disable", "Refuse a custom module's calls. Approving a new version does not undo this"),
    switchRoute("enable", "Undo the disabling of a custom module"),
    route({
      id: "module.delete",
      method: "DELETE",
      path: "/modules/:name",
      summary: "Delete a custom module, with its versions and approvals",
      needs: "admin",
      answer: ({ workspace, name, change }) =>
        change(`delete module ${name}`, (edit) => removeModule(edit, { workspace, name })),
    }),
  ];
}
