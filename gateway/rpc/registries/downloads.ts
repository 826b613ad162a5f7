import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { encodeFramed, encodeJson } from "../../../mesh/format.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { PcxError } from "../../../proto/failure.ts";
import { DEFAULT_WORKSPACE } from "../../../proto/fields.ts";
import type { Downloaded, DownloadRequest, RegistryName, RegistryRequest } from "../../../proto/gateway/download.ts";
import { noReply } from "../../../proto/gateway/no-reply.ts";
import type { HttpAsk, HttpOutcome } from "../../../proto/module/http-port.ts";
import { MiB } from "../../../proto/units.ts";
import { basePathOf, pathBelow } from "../../policy/connection.ts";
import type { ToolTraffic } from "../tool-traffic.ts";
import { type MachineRegistry, registryOn, thisMachine } from "./this-machine.ts";

/** It goes to the host in one reply of the mesh. */
export const MAX_DOWNLOAD_BYTES = 63 * MiB;
const MAX_REDIRECTS = 5;
const REDIRECTS = [301, 302, 303, 307, 308];
const LIMITS = { timeout: "60s", idle: "60s" };
/** No range opens a metadata address or pcx's own listeners. */
const ANY_ADDRESS = ["0.0.0.0/0", "::/0"];
/** PyPI keeps its files apart from its index, and many mirrors link to them there. */
const PYPI_FILES = "https://files.pythonhosted.org";
const SENDER = { kind: "module", name: "modules" } as const;

interface Registry extends MachineRegistry {
  readonly connection?: { readonly name: string; readonly origin: string; readonly basePath: string };
}

interface Route extends Pick<HttpAsk, "connection" | "target" | "headers"> {
  readonly rights: CallerSpec;
}

/** Fetches from package registries by the same path as a tool's requests: limits, guard and log. */
export async function answerForRegistry(
  question: RegistryRequest | DownloadRequest,
  { documents, traffic, signal }: { documents: Documents; traffic: ToolTraffic; signal: AbortSignal },
): Promise<Uint8Array> {
  const registry = findRegistry(documents, question.registry);
  if (question.op === "registry") return encodeJson(registry.url.href);

  let url = new URL(question.url, registry.url);
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const route = routeTo(url, registry);
    const { record, reply } = await send(traffic, question, route, signal);
    if (!reply) throw noReply(record);
    const header = (name: string): string | undefined =>
      reply.headers.find(([each]) => each.toLowerCase() === name)?.[1];
    const location = REDIRECTS.includes(reply.status) ? header("location") : undefined;
    if (location === undefined) {
      const head: Downloaded = { url: url.href, status: reply.status, type: header("content-type") ?? "" };
      return encodeFramed(head, reply.body);
    }
    // On a connection, the gateway has turned a URL below its own into a path.
    const isBelow = route.connection !== undefined && /^\/(?!\/)/.test(location);
    url = new URL(isBelow ? registry.connection?.basePath + location : location, url);
  }
  throw new PcxError("upstream_failed", `${registry.url.host} redirected more than ${MAX_REDIRECTS} times`);
}

function findRegistry(documents: Documents, name: RegistryName): Registry {
  const { registries = {} } = documents.get("custom-policy") ?? {};
  const spec = registries[name] ?? (name.startsWith("@") ? registries.npm : undefined);
  if (spec === undefined) return registryOn(thisMachine(), name);
  if (typeof spec === "string") return { url: new URL(spec.replace(/\/*$/, "/")) };
  const document = documents.get("connection", DEFAULT_WORKSPACE, spec.connection);
  if (!document) {
    const why = `customModules.registries names the connection ${spec.connection}, which workspace default does not have`;
    throw new PcxError("unavailable", `${why}; add it`);
  }
  const base = new URL(document.url);
  const connection = { name: spec.connection, origin: base.origin, basePath: basePathOf(base) };
  return { url: new URL(`${base.origin}${connection.basePath}${spec.path ?? ""}`.replace(/\/*$/, "/")), connection };
}

/** The operator chose the registry, so it may be inside. What it links to elsewhere must be public, and gets no key. */
function routeTo(url: URL, { url: home, authorization, connection }: Registry): Route {
  const path = connection && pathBelow(connection, url);
  if (connection && path !== undefined) {
    const { name } = connection;
    return {
      connection: name,
      target: path + url.search,
      headers: [],
      rights: { connections: [name], limits: LIMITS },
    };
  }
  const isHome = url.origin === home.origin && !connection;
  return {
    target: `${url.protocol}//${url.host}${url.pathname}${url.search}`,
    headers: isHome && authorization ? [["authorization", authorization]] : [],
    rights: { hosts: ["*:*"], private: isHome || url.origin === PYPI_FILES ? ANY_ADDRESS : [], limits: LIMITS },
  };
}

/** Registries are the operator's, so a download is logged in the workspace default. */
function send(
  traffic: ToolTraffic,
  question: DownloadRequest,
  { rights, ...ask }: Route,
  signal: AbortSignal,
): Promise<HttpOutcome> {
  const { caller, requestId } = question;
  const workspace = DEFAULT_WORKSPACE;
  const context = {
    id: randomUUID(),
    workspace,
    caller,
    sender: SENDER,
    deadline: Number.POSITIVE_INFINITY,
    origin: { requestId, rights },
  };
  const spec = { workspace, name: SENDER.name, source: { builtIn: SENDER.name }, grants: { network: ["*:*"] } };
  const headers = [...Object.entries(question.headers), ...ask.headers];
  const sent = (): Promise<HttpOutcome> =>
    traffic.send(context, { ...ask, method: "GET", headers, maxReplyBytes: MAX_DOWNLOAD_BYTES });
  signal.throwIfAborted();
  return traffic.during({ spec, context }, () =>
    Promise.race([sent(), once(signal, "abort").then(() => Promise.reject(signal.reason))]),
  );
}
