import { expect } from "vitest";
import { type Client, createClient, type Run } from "../client/index.ts";
import type { JsonObject } from "../proto/module/json.ts";
import type { Added } from "../proto/workflow/api.ts";

export function add(client: Client, workflow: object): Promise<Added> {
  return client.workflows.add({ source: JSON.stringify(workflow) });
}

/** Adds a workflow, and approves whatever it asks for. */
export async function install(owner: Client, workflow: object): Promise<Added> {
  const added = await add(owner, workflow);
  if (added.approval) await owner.approvals.approve(added.approval);
  return added;
}

export async function runToEnd(client: Client, name: string, inputs?: JsonObject, more?: object): Promise<Run> {
  return client.runs.wait((await client.runs.start(name, { inputs, ...more })).id);
}

export function statusesOf({ steps }: Run): Record<string, string> {
  return Object.fromEntries(Object.entries(steps).map(([id, { status }]) => [id, status]));
}

export async function whenRunIs(client: Client, id: string, status: string): Promise<Run> {
  await expect.poll(async () => (await client.runs.get(id)).status).toBe(status);
  return client.runs.get(id);
}

/** A step that sends a request on the connection `api`. */
export function request(method: string, path: string, more: object = {}): object {
  return { tool: "http.request", with: { connection: "api", method, path }, ...more };
}

export function clientAs(token: string, { admin }: { admin: string }): Client {
  return createClient({ url: admin, token });
}

export function refusal(code: string, words: string): object {
  return { code, message: expect.stringContaining(words) };
}

export function failure(code: string, words: string): object {
  return { code, detail: expect.stringContaining(words) };
}
