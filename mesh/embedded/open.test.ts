import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { open } from "lmdb";
import { expect, test } from "vitest";
import { commit, startEmbeddedMesh, startScript } from "../../testkit/mesh.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { FORMAT_VERSION } from "../format.ts";
import { linkToWorkers } from "./ipc-link.ts";

test("a store in a newer format is refused and left as it was", async () => {
  const folder = scratchFolder();
  const label = async (format) => {
    const root = open({ path: folder, encoding: "json", overlappingSync: false });
    root.putSync("format", format);
    await root.close();
  };
  const mesh = await startEmbeddedMesh({ folder });
  await commit(mesh, {});
  await mesh.close();

  await label(FORMAT_VERSION + 1);
  const before = readFileSync(join(folder, "data.mdb"));
  await expect(startEmbeddedMesh({ folder })).rejects.toThrow(/in format 3.*run the newer pcx/);
  expect(before.equals(readFileSync(join(folder, "data.mdb")))).toBe(true);

  await label(FORMAT_VERSION);
  expect(await (await startEmbeddedMesh({ folder })).config.head()).toBe(1);
});

test("workers hear each commit and broadcast once over IPC, and a dead one disturbs nobody", async () => {
  const worker = `
    import { linkToPrimary } from "./dist/mesh/embedded/ipc-link.js";
    import { openEmbeddedMesh } from "./dist/mesh/embedded/open.js";
    const [folder, name] = process.argv.slice(1);
    const { config, broadcast } = await openEmbeddedMesh({ folder, name, link: linkToPrimary() });
    config.onAppend(async () => broadcast.publish("shares", Buffer.from("head " + (await config.head()))));
    broadcast.subscribe("shares", (body, sender) => process.send(name + " heard " + body + " from " + sender));
    process.send("ready");`;
  const folder = scratchFolder();
  const link = linkToWorkers();
  const mesh = await startEmbeddedMesh({ folder, link });
  const workers = ["a", "b"].map((name) => startScript(worker, folder, name));
  for (const child of workers) link.add(child);
  await Promise.all(workers.map((child) => once(child, "message")));

  const heard = [];
  mesh.broadcast.subscribe("shares", (body, sender) => heard.push(`primary heard ${body} from ${sender}`));
  for (const child of workers) child.on("message", (message) => typeof message === "string" && heard.push(message));
  await commit(mesh, {});
  await expect
    .poll(() => heard.toSorted())
    .toEqual(["a", "b", "primary"].flatMap((name) => ["a", "b"].map((from) => `${name} heard head 1 from ${from}`)));

  workers[1].kill("SIGKILL");
  await commit(mesh, {});
  await expect.poll(() => heard.slice(6).sort()).toEqual(["a heard head 2 from a", "primary heard head 2 from a"]);
});

test("a request reaches a worker from the primary or another worker, and one that dies leaves its outcome unknown", async () => {
  const worker = `
    import { linkToPrimary } from "./dist/mesh/embedded/ipc-link.js";
    const { requests } = linkToPrimary();
    await requests.serve({ tier: "gateway", name: process.argv[1] }, async ({ body }) => {
      if (String(body) === "die") process.kill(process.pid, "SIGKILL");
      if (String(body) === "ask b") return requests.send({ tier: "gateway", name: "b" }, Buffer.of(), { timeoutMs: 9000 });
      return Buffer.from(process.argv[1]);
    });
    process.send("ready");`;
  const link = linkToWorkers();
  const workers = ["a", "b"].map((name) => startScript(worker, name));
  for (const child of workers) link.add(child);
  const send = (name, text) =>
    link.requests
      .send({ tier: "gateway", name }, Buffer.from(text), { timeoutMs: 9000 })
      .then(String, ({ code }) => code);
  await expect.poll(() => send("a", "ask b")).toBe("b");
  expect(await send("a", "")).toBe("a");
  expect(await send("b", "die")).toBe("outcome_unknown");
  expect(await send("a", "ask b")).toBe("unavailable");
});
