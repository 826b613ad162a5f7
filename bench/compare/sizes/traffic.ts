/** The inputs of a gateway. */
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { KiB, MiB, SECOND } from "../../../proto/units.ts";
import { HEADERS } from "../../pcx.ts";
import { expectSame, type Input, type Job, type Subject, times } from "./input.ts";
import { KEY } from "./servers.ts";

const REQUESTS = 50;
const APPLIED_WITHIN_MS = 30 * SECOND;

async function ask({ gateway }: Subject, path: string, json?: object): Promise<string> {
  const headers = { ...HEADERS, "content-type": "application/json" };
  const response = await fetch(gateway + path, {
    headers,
    ...(json && { method: "POST", body: JSON.stringify(json) }),
  });
  expectSame(response.status, 200);
  return response.text();
}

function maskedReply(kind: string): Input["prepare"] {
  return (subject, size): Job =>
    async () => {
      const text = await ask(subject, `/c/api/${kind}/${size * KiB}`);
      expectSame(text.replaceAll(KEY, "").length, size * MiB);
    };
}

export const TRAFFIC: readonly Input[] = [
  {
    title: "`pcx.yaml`, saved and applied",
    usual: 200,
    unit: "connections",
    prepare:
      ({ edit, owner, servers }, size) =>
      async (round) => {
        const name = (at: number): string => `api-${size}-${round}-${at}`;
        const connection = { ...servers.connections.api, allow: ["GET /orders/*", "POST /orders"] };
        edit({ connections: Object.fromEntries(times(size, (at) => [name(at), connection])) });
        const deadline = Date.now() + APPLIED_WITHIN_MS;
        while (Date.now() < deadline && !(await owner.connections.get(name(0)).catch(() => false))) await sleep(100);
        await owner.connections.get(name(size - 1));
      },
  },
  {
    title: `A connection's rules, set and used ${REQUESTS} times`,
    usual: 500,
    unit: "rules",
    async prepare(subject, size) {
      const name = `ruled-${size}`;
      await subject.owner.connections.create({ name, url: "", ...subject.servers.connections.api });
      return async (round) => {
        const allow = [...times(size - 1, (at) => `GET /shops/${round}-${at}/*/items/**`), "GET /orders/*"];
        await subject.owner.connections.update(name, { allow });
        for (let sent = 0; sent < REQUESTS; sent++) await ask(subject, `/c/${name}/orders/1`);
      };
    },
  },
  { title: "A reply with the key in each KB, masked", usual: 5, unit: "MB", prepare: maskedReply("echoes") },
  { title: "The same in gzip", usual: 5, unit: "MB", prepare: maskedReply("gzip") },
  {
    title: "A chat request",
    usual: 500,
    unit: "messages of 2 KB",
    prepare(subject, size) {
      const messages = times(size, (at) => ({ role: at % 2 ? "user" : "assistant", content: "So? ".repeat(KiB / 2) }));
      return () => ask(subject, "/v1/chat/completions", { model: "ai/small", messages });
    },
  },
  {
    title: "A streamed answer",
    usual: 2000,
    unit: "events",
    prepare: (subject, size) => async () => {
      const messages = [{ role: "user", content: "Go on." }];
      const request = { model: "stream/small", messages, stream: true, max_completion_tokens: size };
      expectSame((await ask(subject, "/v1/chat/completions", request)).split(" sunny").length - 1, size);
    },
  },
  {
    title: "A mail's attachment",
    usual: 1,
    unit: "MB",
    prepare({ owner }, size) {
      const attachments = [{ filename: "report.pdf", data: randomBytes(size * MiB).toString("base64") }];
      const mail = { connection: "outbox", to: ["team@example.com"], subject: "Report", attachments };
      return () => owner.tools.call("mail.send", mail);
    },
  },
  {
    title: "A mail's text",
    usual: 200,
    unit: "KB",
    prepare({ owner }, size) {
      const text = `${"Grüße, ".padEnd(125, "and more ")}\n`.repeat(size * 8);
      return () =>
        owner.tools.call("mail.send", { connection: "outbox", to: ["team@example.com"], subject: "Hi", text });
    },
  },
];
