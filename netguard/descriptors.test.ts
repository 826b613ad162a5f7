import { expect, test } from "vitest";
import { startDns } from "../testkit/dns.ts";
import { launch } from "../testkit/pcx.ts";
import { startUpstream } from "../testkit/upstream.ts";

const SCRIPT = `
import { closeSync, openSync } from "node:fs";
const [, netguard, dns, port] = process.argv;
const { guardedDispatcher } = await import(netguard);
const dispatcher = guardedDispatcher({ dns: { servers: [dns] }, private: ["127.0.0.0/8"] });
const outcome = (host) =>
  dispatcher.request({ origin: "http://" + host + ":" + port, path: "/", method: "GET", reset: true }).then(
    ({ body }) => body.dump().then(() => "connected"),
    ({ code, reason, message }) => [code, reason, message].join(" "),
  );
await outcome("known.test");
await new Promise((resolve) => setTimeout(resolve, 100));
const held = [];
const short = [];
for (const host of ["new.test", "known.test", "127.0.0.1"]) {
  try { for (;;) held.push(openSync("/dev/null")); } catch {}
  short.push(await outcome(host));
}
held.forEach((descriptor) => closeSync(descriptor));
console.log(JSON.stringify({ short, after: await outcome("new.test") }));
`;

test("with no descriptor left, a lookup or a dial fails as overloaded, and works again at once afterwards", async () => {
  const dns = await startDns({ "known.test": ["127.0.0.1", "127.0.0.2"], "new.test": ["127.0.0.1"] });
  const { port } = await startUpstream();
  const netguard = new URL("../dist/netguard/index.js", import.meta.url).href;
  const node = [process.execPath, "--input-type=module", "-e", SCRIPT, netguard, dns.address, `${port}`];
  const { stdout, stderr } = await launch("/bin/sh", ["-c", 'ulimit -n 128 && exec "$@"', "sh", ...node]).exited;
  expect(stderr).toBe("");
  expect(JSON.parse(stdout)).toEqual({
    short: Array(3).fill(expect.stringMatching(/^overloaded EMFILE .* no file descriptor left/)),
    after: "connected",
  });
});
