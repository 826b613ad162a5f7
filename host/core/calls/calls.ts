import type { Confirm } from "../../../access/confirm-rules.ts";
import { subjectIn } from "../../../access/workloads/id.ts";
import type { Confirmer } from "../../../confirm/confirmer.ts";
import type { Question } from "../../../confirm/question.ts";
import { createListeners } from "../../../mesh/listeners.ts";
import type { Outbox } from "../../../mesh/outbox.ts";
import { callOnNode } from "../../../module-rpc/client.ts";
import { Aborter } from "../../../platform/signal.ts";
import { failureOf, hasCode, PcxError } from "../../../proto/failure.ts";
import {
  type CallContext,
  type CallHooks,
  type LogLine,
  type NestedCall,
  UndeliveredError,
} from "../../../proto/module/call.ts";
import { Effect, type ToolDeclaration } from "../../../proto/module/declaration.ts";
import { isNestedPast, isObject, type Json, type JsonObject } from "../../../proto/module/json.ts";
import { isRemoteServer } from "../../../proto/module/spec.ts";
import type { Tracer } from "../../../tracing/tracer.ts";
import type { Actor, Principal } from "../auth/principal.ts";
import type { Catalog } from "../catalog/catalog.ts";
import type { DescribedEntry } from "../catalog/entry.ts";
import type { RemoteLists } from "../catalog/mcp-remote-lists.ts";
import { actorOfCall, type CallChain, type ChainedCall } from "./chain.ts";
import { type CheckResult, checkCall, modulePrincipal } from "./check.ts";
import { askingOf, confirmOfTool, noteOfDryRun } from "./confirm.ts";
import type { Placement } from "./placement.ts";
import { type CallRecord, keepRecord } from "./record.ts";
import { endSpan } from "./spans.ts";

export const MAX_OPEN_CALLS = 20_000;
/** Far below where code that recurses runs out of stack. A stored value that did so would fail each later reader. */
export const MAX_INPUT_LEVELS = 256;
const MAX_LOGGED_NAME_LENGTH = 200;

export interface ModuleEvent {
  readonly workspace: string;
  /** MODULE.EVENT */
  readonly name: string;
  readonly payload: Json;
  /** How many runs led to it. */
  readonly nesting: number | undefined;
  readonly trace: CallChain["trace"];
  /** Holds back the module's `publish` until this is done. */
  waitFor(work: Promise<void>): void;
}

export interface CallsDeps {
  /** This host's name. */
  readonly name: string;
  readonly catalog: Catalog;
  readonly remoteLists: Pick<RemoteLists, "recheck">;
  readonly confirmer: Confirmer;
  readonly placement: Placement;
  readonly outbox: Outbox;
  readonly tracer: Tracer;
}

/** A call that a module inside the host is serving. */
export interface HostCall {
  readonly chain: CallChain;
  readonly call: ChainedCall;
  readonly actor: Actor;
}

/** Every tool call passes here: it is checked, delivered and recorded. */
export class Calls {
  readonly load = { open: 0, finished: 0, succeeded: 0, failures: new Map<string, number>() };
  readonly events = createListeners<[ModuleEvent]>();
  readonly #deps: CallsDeps;
  readonly #inHost = new Map<string, { readonly chain: CallChain; readonly call: ChainedCall }>();

  constructor(deps: CallsDeps) {
    this.#deps = deps;
  }

  /** Fails with a `PcxError`, which is an `UndeliveredError` if the tool never saw the call. */
  async call(inherited: CallChain, call: ChainedCall): Promise<JsonObject> {
    const startedAt = performance.now();
    const span = this.#deps.tracer.begin(inherited.trace, inherited.depth === 0);
    const chain = span ? { ...inherited, trace: span } : inherited;
    const record = openRecord(chain, call);
    this.load.open++;
    try {
      const { module, tool } = await this.#admit(chain, call, record);
      const confirm = call.principal.rights.confirm && confirmOfTool(call.principal, record.tool);
      let output: JsonObject;
      if (chain.dry && (tool.effect !== Effect.READ || confirm)) {
        record.simulated = true;
        const message = noteOfDryRun(this.#deps.catalog.documents, chain.workspace, record.tool, call.input, confirm);
        if (message) chain.onLog?.({ level: "warn", message, module: module.spec.name });
        output = emptyOf(tool.output) as JsonObject;
      } else if (confirm) output = await this.#deliverConfirmed(chain, call, confirm, record);
      else output = await this.#deliver(chain, call, module, tool, record);
      keepRecord(this.#deps.outbox, record, startedAt);
      this.load.succeeded++;
      if (span) endSpan(this.#deps.tracer, span, record, startedAt);
      return output;
    } catch (error) {
      if (span) endSpan(this.#deps.tracer, span, record, startedAt, error);
      const failure = failureOf(error);
      this.load.failures.set(failure.code, (this.load.failures.get(failure.code) ?? 0) + 1);
      await keepRecord(this.#deps.outbox, record, startedAt, failure);
      throw error;
    } finally {
      this.load.open--;
      this.load.finished++;
    }
  }

  /** What the host knows of a call that one of its own modules is serving. */
  openInHost(id: string): HostCall {
    const open = this.#inHost.get(id);
    if (!open) throw new PcxError("cancelled", "the call has ended");
    return { ...open, actor: actorOfCall(open.chain, open.call, this.#deps.catalog.documents) };
  }

  async #admit(chain: CallChain, call: ChainedCall, record: CallRecord): Promise<CheckResult & { allow: true }> {
    try {
      if (this.load.open > MAX_OPEN_CALLS)
        throw new PcxError("overloaded", `this host has ${MAX_OPEN_CALLS} calls open; try again, or add hosts`);
      const verdict = await checkCall(this.#deps.catalog, chain, call);
      if (!verdict.allow) {
        record.verdict = "denied";
        throw verdict.refusal;
      }
      if (isNestedPast(MAX_INPUT_LEVELS, call.input))
        throw new PcxError("too_large", `the arguments are nested over ${MAX_INPUT_LEVELS} deep; send them as text`);
      const { module, tool } = verdict;
      Object.assign(record, {
        tool: `${module.spec.name}.${tool.name}`,
        module: module.spec.name,
        effect: tool.effect,
      });
      return verdict;
    } catch (error) {
      const { code, detail } = failureOf(error);
      // A module that died while it was being asked for its tools has not seen this call.
      throw new UndeliveredError(code === "outcome_unknown" ? "unavailable" : code, detail);
    }
  }

  async #deliverConfirmed(
    chain: CallChain,
    call: ChainedCall,
    confirm: Confirm,
    record: CallRecord,
  ): Promise<JsonObject> {
    const { confirmer } = this.#deps;
    let yes: Question;
    let admitted: CheckResult & { allow: true };
    try {
      const terms = { timeLeftMs: chain.deadline - Date.now(), signal: chain.signal };
      yes = await confirmer.hold(askingOf(chain, call, record.tool, confirm), terms);
      // The module may have been changed or switched off meanwhile.
      admitted = await this.#admit(chain, call, record);
      await confirmer.spend(yes);
    } catch (error) {
      const { code, detail, approval } = failureOf(error);
      throw new UndeliveredError(code, detail, { approval });
    }
    record.approval = yes.id;
    return this.#deliver(chain, call, admitted.module, admitted.tool, record).catch(async (error: unknown) => {
      // Its request needs a yes too, by its connection's rule, and the repeat must not ask for this one again.
      if (error instanceof UndeliveredError && error.code === "approval_required")
        await confirmer.refund(yes).catch(() => {});
      throw error;
    });
  }

  async #deliver(
    chain: CallChain,
    call: ChainedCall,
    module: DescribedEntry,
    tool: ToolDeclaration,
    record: CallRecord,
  ): Promise<JsonObject> {
    const { catalog, placement } = this.#deps;
    // A gateway is given the finished request, and so needs no description.
    const { source } = module.spec;
    const input =
      module.api && "connection" in source
        ? { ...(await module.api()).requestFor(tool.name, call.input), connection: source.connection }
        : call.input;
    const request = { tool: tool.name, input, context: contextOf(chain, call, module, tool) };
    const attempt = async (run: (hooks: CallHooks) => Promise<JsonObject>): Promise<JsonObject> => {
      const hooks = this.#hooksFor(chain, call, module, tool, record);
      try {
        return await run(hooks);
      } catch (error) {
        if (hasCode(error, "denied")) this.#deps.remoteLists.recheck(module);
        // A module's own error has only a code and a message.
        if (!hasCode(error, "approval_required") || error.approval || !record.approval) throw error;
        throw new PcxError(error.code, error.message, { approval: record.approval });
      } finally {
        hooks.end();
      }
    };
    record.refusedBelow = module.runsOn === "gateway";
    if (module.runsOn === "host") {
      const running = await catalog.load(module.spec.name);
      this.#inHost.set(call.id, { chain, call });
      return attempt((hooks) => running.call(request, hooks)).finally(() => this.#inHost.delete(call.id));
    }
    return placement.deliver(module, {
      repeatable: tool.effect === Effect.READ || (tool.idempotent && call.idempotencyKey !== undefined),
      signal: chain.signal,
      // A remote server's sessions are kept by the gateway that began them.
      affinityKey: isRemoteServer(source) ? [chain.workspace, module.spec.name, chain.caller].join("/") : undefined,
      work(send, node) {
        // A read is sent again when its process ends, which switching a custom module off does.
        if (module.custom && !catalog.find(chain.workspace, module.spec.name)?.enabled)
          throw new PcxError("denied", `denied: module ${module.spec.name} was switched off while this call was open`);
        record.node = node;
        return attempt((hooks) => callOnNode(send, module.spec, request, hooks));
      },
    });
  }

  /**
   * What a module may ask of the host while it serves a call. Nested calls have the module's rights, and end with the
   * call.
   */
  #hooksFor(
    chain: CallChain,
    call: ChainedCall,
    module: DescribedEntry,
    tool: ToolDeclaration,
    record: CallRecord,
  ): CallHooks & { end(): void } {
    const { workspace, name } = module.spec;
    const above = { tool: `${name}.${tool.name}`, effect: tool.effect };
    // Made on first use, since most calls make none of their own.
    let below: Aborter | undefined;
    let nestedCalls = 0;
    const note = (line: LogLine): void =>
      this.#deps.outbox.add("modules", {
        at: new Date().toISOString(),
        workspace,
        module: name,
        node: this.#deps.name,
        ...line,
        call: call.id,
        run: chain.run,
        step: chain.step,
      });

    return {
      signal: chain.signal,
      progress: call.onProgress,
      call: ({ timeoutMs = Infinity, ...nested }: NestedCall) => {
        below ??= new Aborter();
        const deadline = Math.min(chain.deadline, Date.now() + timeoutMs);
        const inherited = {
          ...chain,
          workflow: workflowOf(chain, call.principal),
          deadline,
          depth: chain.depth + 1,
          above,
          signal: below,
        };
        return this.call(inherited, {
          ...nested,
          id: `${call.id}.${++nestedCalls}`,
          principal: modulePrincipal(module),
        }).catch((error: unknown) => {
          record.refusedBelow ||= hasCode(error, "denied") || hasCode(error, "approval_required");
          if (hasCode(error, "approval_required")) record.approval = error.approval;
          throw error;
        });
      },
      publish: async (event, payload) => {
        if (tool.effect === Effect.READ)
          throw new PcxError(
            "denied",
            `denied: ${above.tool} is a read tool, so it cannot publish; declare the stronger effect`,
          );
        if (!module.declaration.events.some((each) => each.name === event))
          throw new PcxError("denied", `denied: module ${name} does not declare that event`);
        note({ level: "info", message: `published ${name}.${event}` });
        const following: Promise<void>[] = [];
        const waitFor = (work: Promise<void>): void => void following.push(work);
        this.events.emit({
          workspace,
          name: `${name}.${event}`,
          payload,
          nesting: chain.nesting,
          trace: chain.trace,
          waitFor,
        });
        await Promise.all(following);
      },
      log(line) {
        // A node or gateway has already logged what ran there.
        if (module.runsOn === "host") note(line);
        chain.onLog?.({ ...line, module: name });
      },
      end: () => below?.abort(),
    };
  }
}

function openRecord(
  { requestId, workspace, caller, tokenId, client, run, step, trace }: CallChain,
  { id, principal, tool }: ChainedCall,
): CallRecord {
  const { kind, name } = principal.sender;
  const sender = kind === "caller" ? undefined : `${kind} ${name}`;
  const at = new Date().toISOString();
  return {
    requestId,
    traceId: trace?.traceId,
    call: id,
    at,
    workspace,
    caller,
    tokenId,
    subject: subjectIn(tokenId),
    client,
    sender,
    run,
    step,
    tool: tool.slice(0, MAX_LOGGED_NAME_LENGTH),
    verdict: "allowed",
  };
}

export function workflowOf({ workflow }: CallChain, { sender }: Principal): string | undefined {
  return sender.kind === "workflow" ? sender.name : workflow;
}

function contextOf(
  chain: CallChain,
  { id, principal, idempotencyKey }: ChainedCall,
  { runsOn, settings }: DescribedEntry,
  { digest }: ToolDeclaration,
): CallContext {
  const { requestId, workspace, caller, tokenId, client, deadline, dry, run, step } = chain;
  const origin =
    runsOn === "gateway"
      ? { requestId, tokenId, client, rights: principal.rights, hostPaths: principal.hostPaths }
      : undefined;
  return {
    id,
    workspace,
    caller,
    sender: principal.sender,
    deadline,
    dry,
    workflow: workflowOf(chain, principal),
    run,
    step,
    idempotencyKey,
    trace: chain.trace,
    dirs: principal.dirs,
    settings,
    toolDigest: digest,
    origin,
  };
}

const EMPTY: Readonly<Record<string, Json>> = { string: "", number: 0, integer: 0, boolean: false, array: [] };

/** The reply that stands for a real one in a dry run: each field of the tool's reply type, empty. */
function emptyOf({ type: types, properties, enum: choices }: JsonObject): Json {
  const [type] = [types].flat();
  if (Array.isArray(choices)) return choices[0] ?? null;
  if (type !== "object") return typeof type === "string" && Object.hasOwn(EMPTY, type) ? (EMPTY[type] as Json) : null;
  const fields = Object.entries(isObject(properties) ? properties : {});
  return Object.fromEntries(
    fields.map(([name, field]) => [name, isObject(field) ? emptyOf(field as JsonObject) : null]),
  );
}
