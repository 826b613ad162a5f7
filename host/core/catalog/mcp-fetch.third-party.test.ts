import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { startDns } from "../../../testkit/dns.ts";
import { textOf } from "../../../testkit/mcp.ts";
import { testInNamespace } from "../../../testkit/namespaces.ts";
import { startPcx } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../../testkit/upstream.ts";

const VENV = fileURLToPath(new URL("../../../.tools/mcp-fetch", import.meta.url));
const command = join(VENV, "bin/mcp-server-fetch");
const PAGE = "<html><head><title>Tea</title></head><body><h1>Oolong</h1><p>Steep it twice.</p></body></html>";

testInNamespace("mcp-server-fetch reads an HTML page, and its errors name the grant that it lacks", [], async () => {
  const { port } = await startUpstream((request, response) =>
    request.url === "/robots.txt"
      ? response.writeHead(404).end()
      : response.setHeader("content-type", "text/html").end(PAGE),
  );
  const dns = await startDns({ "shop.test": ["127.0.0.1"], "other.test": ["127.0.0.1"] });
  const network = [`shop.test:${port}`];
  const current = join(scratchFolder(), "current");
  symlinkSync(VENV, current);
  const { owner } = await startPcx({
    dns: { servers: [dns.address] },
    modules: {
      web: { command, grants: { network }, private: LOOPBACK },
      offline: { command: join(current, "bin/python"), args: ["-m", "mcp_server_fetch"] },
      // Given node, it goes on to run npm.
      half: { command, grants: { network, processes: ["node"] }, private: LOOPBACK },
    },
  });
  const fetchWith = (module, origin = `http://shop.test:${port}`) =>
    textOf(owner, `${module}.fetch`, { url: `${origin}/tea` });

  expect(await fetchWith("web")).toMatch(/# Oolong\s+Steep it twice\./);
  await expect(fetchWith("offline")).rejects.toThrow(/sandbox.*grants\.network/);
  await expect(fetchWith("web", `https://other.test:${port}`)).rejects.toThrow(/sandbox.*grants\.network/);
  await expect(fetchWith("half")).rejects.toThrow(/sandbox.*grants\.processes/);
});
