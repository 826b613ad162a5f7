// Every subject and stream name. deploy/nats/identities.conf grants by these, so the two change together.
import { unescape as unescapeQuery } from "node:querystring";
import type { Bucket, LogName, Topic } from "../mesh.ts";
import type { ServiceAddress } from "../rules.ts";

export type Role = "host" | "gateway" | "node";

/** Who a process is to the server, which lets a node use no name but its own. `name` is a subject token. */
export interface NatsIdentity {
  readonly role: string;
  readonly name: string;
}

/** One process among those that may share an identity. */
export interface Peer extends NatsIdentity {
  readonly instance: string;
}

/** In place of a name: whichever process serves the tier. No encoded name looks like this. */
const ANYONE = "~";

/** Keeps plain names readable, since operators write them in permissions. */
export function nameToken(name: string): string {
  return name.replace(/[^\w-]/gu, (other) => Buffer.from(other).toString("hex").replace(/../g, "%$&"));
}

export function nameOf(token: string): string {
  return unescapeQuery(token);
}

/** Subjects that carry a message from one process to another end in the sender's identity. */
export function senderOf(subject: string): NatsIdentity {
  const [role = "", name = ""] = subject.split(".").slice(-2);
  return { role, name };
}

export const EVERYONE: NatsIdentity = { role: "*", name: "*" };

export function servedAs({ tier, name }: ServiceAddress): NatsIdentity {
  return { role: tier, name: name ? nameToken(name) : ANYONE };
}

type CallStep = "open" | `open-${number}` | "cancel";

/** A request may carry what was stored, so it opens on a subject that only readers of the store's format listen to. */
export function openStep(format: number): CallStep {
  return format === 1 ? "open" : `open-${format}`;
}

export function callSubject(to: NatsIdentity, step: CallStep, from: NatsIdentity): string {
  return `pcx.to.${to.role}.${to.name}.calls.${step}.${from.role}.${from.name}`;
}

/** All of a request after its first message. */
export function lineSubject(to: Peer, from: NatsIdentity): string {
  return `pcx.to.${to.role}.${to.name}.line.${to.instance}.${from.role}.${from.name}`;
}

/** Where the server's own answers go. */
export function inboxPrefix({ role, name }: NatsIdentity): string {
  return `pcx.to.${role}.${name}.inbox`;
}

export function broadcastSubject(topic: Topic, from: NatsIdentity): string {
  return `pcx.broadcast.${topic}.${from.role}.${from.name}`;
}

export const APPEND_HINT = "pcx.hints.config";

/** A stream, and the prefix of its subjects. */
export interface Stream {
  readonly name: string;
  readonly prefix: string;
}

function stream(...path: string[]): Stream {
  return { name: `PCX_${path.join("_").toUpperCase()}`, prefix: `pcx.${path.join(".")}` };
}

export const CONFIG = stream("config");
/** Large commits and the snapshot. */
export const PARTS = stream("parts");
export const BLOBS = stream("blobs");
/** How far each outbox has got in each log. */
export const MARKS = stream("marks");
export const stateStream = (bucket: Bucket): Stream => stream("state", bucket);
export const logStream = (log: LogName): Stream => stream("logs", log);

/** One token for each part, so that a prefix is a wildcard. The `k` gives an empty part a token too. */
export function keyTokens(key: string): string {
  return key
    .split("/")
    .map((part) => `k${Buffer.from(part).toString("base64url")}`)
    .join(".");
}

export function keyOf(tokens: string): string {
  return tokens
    .split(".")
    .map((token) => Buffer.from(token.slice(1), "base64url").toString())
    .join("/");
}
