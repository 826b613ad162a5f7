import type { Documents } from "../../../proto/documents.ts";
import { failureOf, PcxError } from "../../../proto/failure.ts";
import { QUALIFIED_MODEL } from "../../../proto/models.ts";
import { MINUTE } from "../../../proto/units.ts";
import { invalid } from "../../http/fault.ts";
import { headerValue } from "../../http/headers.ts";
import type { Exchanges } from "../../pipeline/open-requests.ts";
import type { Outbound } from "../../pipeline/pipeline.ts";
import type { Policy } from "../../policy/policy.ts";
import type { ModelsVisit } from "../door.ts";
import type { ProviderCalls } from "../provider-calls.ts";
import { readRequestBody } from "../request-body.ts";
import type { WholeBodies } from "../whole-bodies.ts";
import { Attempt } from "./attempt.ts";
import { listModels } from "./listing.ts";
import { targetsOf } from "./targets.ts";
import type { Operation } from "./translate.ts";

const BODY_IDLE_MS = MINUTE;

const OPERATIONS: ReadonlyMap<string, Operation | "list"> = new Map([
  ["POST /v1/chat/completions", "chat"],
  ["POST /v1/embeddings", "embed"],
  ["GET /v1/models", "list"],
]);

export interface UnifiedParts {
  readonly documents: Documents;
  readonly policy: Policy;
  readonly outbound: Outbound;
  readonly exchanges: Exchanges;
  readonly bodies: WholeBodies;
  readonly calls: ProviderCalls;
}

/** One API over all providers, in the shape of OpenAI's. */
export class UnifiedApi {
  readonly #parts: UnifiedParts;

  constructor(parts: UnifiedParts) {
    this.#parts = parts;
  }

  serve(visit: ModelsVisit): void {
    const { exchange } = visit;
    const operation = OPERATIONS.get(`${exchange.record.method} ${visit.path.replace(/\/$/, "")}`);
    const fail = (error: unknown): void => exchange.fail(failureOf(error));
    if (operation === undefined) {
      const known = [...OPERATIONS.keys()].join(", ");
      exchange.fail(invalid(`the request names no connection, and is none of ${known}; use the path /c/CONNECTION/…`));
    } else if (operation === "list") listModels(this.#parts, visit).catch(fail);
    else {
      this.#parts.bodies.read(exchange, visit.body, BODY_IDLE_MS, (body) => {
        try {
          this.#ask(visit, operation, body);
        } catch (error) {
          fail(error);
        }
      });
    }
  }

  #ask(visit: ModelsVisit, operation: Operation, body: Buffer): void {
    const { json, fields: request, unreadable } = readRequestBody(body, headerValue(visit.headers, "content-encoding"));
    if (!request) throw new PcxError("invalid", `the request cannot be read: ${unreadable}`);
    if (json.length > body.length && !this.#parts.bodies.hold(visit.exchange, json.length)) return;
    const name = request.model;
    if (typeof name !== "string")
      throw new PcxError("invalid", "the request has no model; give CONNECTION/MODEL or an alias");
    const alias = name.includes("/")
      ? undefined
      : this.#parts.documents.get("alias", visit.exchange.record.workspace, name);
    if (!alias && !QUALIFIED_MODEL.test(name)) {
      const why = `the model ${JSON.stringify(name.slice(0, 200))} is neither CONNECTION/MODEL nor an alias`;
      throw new PcxError("invalid", `${why}; GET /v1/models lists those that you can use`);
    }
    const targets = targetsOf(visit.sender, alias?.name, alias?.targets ?? [name]);
    // With none that it may use, the first is tried for its refusal.
    const usable = targets.filter((target) => target.isUsable);
    const route = { visit, operation, alias: alias?.name, targets: usable.length > 0 ? usable : targets.slice(0, 1) };
    new Attempt(this.#parts, route, request, []).start();
  }
}
