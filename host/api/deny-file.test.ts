import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { clientOf, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { install } from "../../testkit/workflows.ts";

test("a host refuses whom the deny file names and ends their calls, and all but the owner while it is unreadable", async () => {
  const other = `other-${TOKEN}`;
  const pcx = await startPcx({
    callers: { ci: { token: TOKEN, tools: ["workflow.*"], workflows: ["wait"] }, app: { token: other } },
  });
  const [ci, app] = [clientOf(pcx, TOKEN), clientOf(pcx, other)];
  const write = (contents) => writeFileSync(join(pcx.folder, ".pcx/deny.txt"), contents);
  const answerTo = (client) =>
    client.whoami().then(
      ({ name }) => name,
      ({ code }) => code,
    );

  // A call that no gateway takes part in.
  await install(pcx.owner, { name: "wait", steps: { wait: { signal: "go" } } });
  const open = ci.tools.call("workflow.start", { workflow: "wait", wait: "30s" }).catch((error) => error);
  await expect.poll(async () => (await ci.runs.list({ status: "waiting" })).items).toHaveLength(1);
  write("caller ci\n");
  expect(await open).toMatchObject({ code: "denied" });
  await expect(ci.whoami()).rejects.toThrow("caller ci is in the deny file");
  expect(await answerTo(app)).toBe("app");

  write(Buffer.from("ci\n", "utf16le"));
  await expect.poll(() => answerTo(app)).toBe("unavailable");
  expect(await answerTo(pcx.owner)).toBe("owner");
  write("");
  await expect.poll(() => answerTo(ci)).toBe("ci");
});
