/** One call as one target gets it, and how that target's reply is put to the caller. */
import { stringifyJson } from "../../../proto/json.ts";
import type { RequestContext } from "../../pipeline/context.ts";
import type { Connection } from "../../policy/connection.ts";
import type { Rendering } from "../metered-reply.ts";
import type { ModelCall } from "../provider-calls.ts";
import { ReplyStamper } from "../state/reply-stamper.ts";
import { withoutOthersThinking } from "../state/request-state.ts";
import { withoutStamps } from "../state/stamps.ts";
import { type Fields, rewritten } from "../wire/json.ts";
import { type Call, isRelayed } from "./call.ts";
import { keptBetas, keptFields } from "./dropped.ts";
import { type Entry, OPERATIONS, type Operation } from "./operations.ts";
import type { Plan } from "./plan.ts";
import type { UnifiedDeps } from "./provider-request.ts";
import { type Envelope, envelopeOf, operationAt } from "./providers.ts";
import { countRendering, RelayRendering } from "./relay-reply.ts";
import type { ModelTarget } from "./targets.ts";
import { translate } from "./translate.ts";

export interface Routing extends Plan {
  readonly parent: RequestContext;
  readonly entry: Entry;
}

const FIRST_FORMAT_WITH_STAMPS = 2;
const NO_IDS: ReadonlyMap<string, string> = new Map();

/** It keeps nothing of the call, whose body may be large. */
export class Outgoing {
  readonly envelope: Envelope;
  readonly #deps: UnifiedDeps;
  readonly #routing: Routing;
  readonly #target: ModelTarget;
  /** In the provider's own API. */
  readonly #operation: Operation;

  constructor(deps: UnifiedDeps, routing: Routing, target: ModelTarget, call: Call) {
    const connection = deps.documents.get("connection", routing.parent.principal.workspace, target.connection);
    this.#deps = deps;
    this.#routing = routing;
    this.#target = target;
    this.#operation = (connection?.provider && operationAt(connection.provider, call.operation)) ?? call.operation;
    this.envelope = envelopeOf(connection, {
      operation: this.#operation,
      // A dry run may name none.
      model: target.model || "MODEL",
      streamed: call.fields.stream === true,
      version: call.version,
      betas: keptBetas(connection ?? {}, call.betas),
    });
  }

  /** All that a dry run needs. */
  bodyToJudge(): string | undefined {
    const { model } = this.#target;
    return model === "" ? undefined : JSON.stringify({ model, ...this.envelope.members?.({}) });
  }

  written(call: Call, connection: Connection): Pick<ModelCall, "endpoint" | "body" | "rendering"> {
    const { envelope } = this;
    const { state } = this.#routing;
    const asked = { ...call.fields, model: this.#target.model };
    const { fields: own, rendering } = isRelayed(call.operation)
      ? { fields: asked, rendering: this.#relayOf(asked) }
      : translate(connection, call.operation, asked, this.#chatStamper());

    const fields = keptFields(connection.document, { ...own, ...envelope.members?.(own) });
    const thinkers = [...(state?.thinkers ?? [])];
    if (thinkers.some((thinker) => thinker !== connection.name))
      fields.messages = withoutOthersThinking(fields.messages, connection.name);
    let json = isRelayed(call.operation)
      ? rewritten(call.source.json, call.source.fields, fields)
      : Buffer.from(stringifyJson(fields));
    if (state && thinkers.length + state.makers.size + state.ids.size > 0) json = withoutStamps(json, state.ids);
    const endpoint = { ...OPERATIONS[this.#operation].endpoint, ...envelope.endpoint };
    // pcx wrote the text, or has checked the parts that it copied.
    const body = { sent: envelope.wrap?.(json) ?? json, json, fields, hasDistinctKeys: true } as const;
    return { endpoint, body, rendering };
  }

  #relayOf({ stream, store, thread }: Fields): Rendering {
    const { api, endpoint } = OPERATIONS[this.#operation];
    const toAws = this.#routing.entry.cloud === "bedrock";
    if (!endpoint.costs) return countRendering(toAws);
    const [own, isStored] =
      api === "messages" ? ([api, Boolean(thread)] as const) : (["responses", store !== false] as const);
    return new RelayRendering({ api: own, streamed: stream === true, toAws, stamper: this.#stamper(own, isStored) });
  }

  #chatStamper(): ReplyStamper | undefined {
    // The next turn may reach an older gateway, which would pass the stamp on to the provider.
    const stamps = this.#routing.hasRivals && this.#deps.fleet.unableToRead(FIRST_FORMAT_WITH_STAMPS).length === 0;
    return stamps ? this.#stamper("messages", false) : undefined;
  }

  #stamper(api: "messages" | "responses", isStored: boolean): ReplyStamper {
    const { parent, state, hasRivals = false } = this.#routing;
    const { connection, model } = this.#target;
    return new ReplyStamper({
      ...{ api, connection, isStored, labels: api === "responses" || hasRivals, ids: state?.ids ?? NO_IDS },
      seal: (id) => this.#deps.ids.seal(parent.principal, { connection, model, id }),
    });
  }
}
