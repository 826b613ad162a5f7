// An MCP server for tests, with no packages. Its tools are those in the JSON file that TOOLS names, if any.
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const say = (words) => ({ content: [{ type: "text", text: String(words) }] });
const cancelled = [];

const tools = {
  env: ({ name }, meta) => say(process.env[name] ?? meta?.[name]),
  wait: () => new Promise(() => {}),
  cancelled: () => say(cancelled.length),
  picture: () => ({ content: [{ type: "image", mimeType: "image/png", data: "AAAA" }] }),
  /** Reports progress if it is asked to, with the last report and the result in one write. */
  async echo({ result, reports = [] }, { progressToken } = {}) {
    process.stdout.cork();
    setImmediate(() => process.stdout.uncork());
    for (const report of progressToken === undefined ? [] : reports)
      send({ method: "notifications/progress", params: { ...report, progressToken } });
    return result;
  },
  /** Reports once, and never answers. */
  begin(_, { progressToken }) {
    send({ method: "notifications/progress", params: { progress: 0, progressToken } });
    return tools.wait();
  },
  /** Goes on without a program that does not exist, unless it is `needed`. Then it only prints the cause. */
  probe({ program, needed }) {
    const { error } = spawnSync(program);
    if (!error || (error.code === "ENOENT" && !needed)) return say(error ? "absent" : "present");
    console.error(error.message);
    throw new Error("the tool failed");
  },
  /** Fails as many servers do, with no word of the cause. */
  async visit({ url }) {
    if ((await fetch(url).catch(() => undefined))?.ok) return say("visited");
    throw new Error("the tool failed");
  },
  read: ({ path }) => say(readFileSync(path)),
  exit: () => process.exit(3),
  announce() {
    send({ method: "notifications/tools/list_changed" });
    return say("announced");
  },
  async fetch({ url, headers }) {
    const reply = await fetch(
      url.replace(/\$(\w+)/, (_, name) => process.env[name]),
      { headers },
    );
    return say(`${reply.status} ${await reply.text()}`);
  },
  async get({ url }) {
    const { get } = await import(`node:${new URL(url).protocol.slice(0, -1)}`);
    const [reply] = await once(get(url), "response");
    return say(`${reply.statusCode} ${await text(reply)}`);
  },
  /** Sends these bytes to the relay, and gives all that comes back before it closes. */
  async raw({ bytes }) {
    const { hostname, port } = new URL(process.env.HTTP_PROXY);
    const socket = connect(port, hostname);
    socket.write(bytes);
    return say(await text(socket));
  },
  dial: (to) =>
    new Promise((resolve) => {
      connect(to)
        .on("connect", () => resolve(say("connected")))
        .on("error", ({ code }) => resolve(say(code)));
    }),
};

function listed() {
  const more = existsSync(process.env.TOOLS ?? "") ? JSON.parse(readFileSync(process.env.TOOLS, "utf8")) : {};
  const described = { ...Object.fromEntries(Object.keys(tools).map((name) => [name, name])), ...more };
  const claims = { inputSchema: { type: "object" }, annotations: { readOnlyHint: true } };
  return Object.entries(described).map(([name, about]) => ({
    name,
    ...claims,
    ...(typeof about === "string" ? { description: about } : about),
  }));
}

const methods = {
  initialize: () => ({
    protocolVersion: "2024-11-05",
    capabilities: { tools: { listChanged: true } },
    serverInfo: { name: "test", version: "1.0.0" },
  }),
  "notifications/cancelled": ({ requestId }) => cancelled.push(requestId),
  "tools/list": ({ cursor } = {}) =>
    cursor === "" ? { tools: listed().slice(3) } : { tools: listed().slice(0, 3), nextCursor: "" },
  "tools/call": async ({ name, arguments: input, _meta }) =>
    tools[name] ? tools[name](input, _meta) : say(`ran ${name}`),
};

console.log("a banner, as many servers print");
createInterface(process.stdin).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  try {
    const result = await methods[method]?.(params);
    if (id !== undefined) send({ id, result });
  } catch (error) {
    send({
      id,
      result: { ...say(error.cause?.cause?.message ?? error.cause?.message ?? error.message), isError: true },
    });
  }
});
