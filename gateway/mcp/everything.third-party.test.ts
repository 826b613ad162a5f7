import { request as forward } from "node:http";
import { fileURLToPath } from "node:url";
import { load } from "js-yaml";
import { expect } from "vitest";
import { consentAt, startAuthorizationServer } from "../../testkit/authorization-server.ts";
import { until } from "../../testkit/gateway.ts";
import { blockIn, commandsIn, follow, startInShell } from "../../testkit/manual.ts";
import { textOf } from "../../testkit/mcp.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { launch, startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const GUIDE = "docs/guides/remote-mcp.md";
const PROGRAM = fileURLToPath(
  new URL("../../.tools/mcp-everything/node_modules/.bin/mcp-server-everything", import.meta.url),
);
/** The namespace has every port free. */
const PORT = 3001;

async function startEverything() {
  const environment = ["-i", `HOME=${scratchFolder()}`, `PORT=${PORT}`];
  const running = launch("env", [...environment, process.execPath, PROGRAM, "streamableHttp"]);
  await until(() => running.stderr().includes(`${PORT}`));
  return running;
}

testInNamespace("server-everything works behind OAuth, from login to a call to a renewed token", [], async () => {
  const [everything, issuer] = await Promise.all([startEverything(), startAuthorizationServer()]);
  const front = await startUpstream(async (request, response) => {
    if (await issuer.protect(url, request, response)) return;
    const { method, url: path, headers } = request;
    const onward = forward({ host: "127.0.0.1", port: PORT, method, path, headers, agent: false }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
    );
    request.pipe(onward.on("error", () => response.destroy()));
  });
  const url = `${front.url}/mcp`;
  const config = load(blockIn(GUIDE, "Name the server", "yaml"));
  Object.assign(config.connections.tracker, { url, private: LOOPBACK });
  const { owner, folder } = await startPcx(config);

  issuer.lifeSeconds = 4;
  const login = startInShell(commandsIn(GUIDE, "Log in")[0], { cwd: folder });
  const [page] = await until(() => /^http\S+$/m.exec(login.stderr()));
  await fetch(await consentAt(page));
  expect(await login.exited).toMatchObject({ code: 0 });

  const echo = () => textOf(owner, "tracker.echo", { message: "hello" });
  expect(await echo()).toBe("Echo: hello");
  const [shown, token] = await follow(commandsIn(GUIDE, "Give the agent its tools"), { cwd: folder });
  expect([shown, token]).toMatchObject([{ code: 0, stdout: expect.stringContaining("tracker.get-sum") }, { code: 0 }]);
  const reports = [];
  const input = { duration: 0.3, steps: 3 };
  await owner.tools.follow("tracker.trigger-long-running-operation", input, ({ progress }) => reports.push(progress));
  expect(reports).toEqual([1, 2, 3]);

  const lastToken = () => front.seen.at(-1).headers.authorization;
  const first = lastToken();
  await until(async () => (await echo()) && lastToken() !== first);
  expect(issuer.granted.slice(0, 3)).toEqual(["authorization_code", "refresh_token", "refresh_token"]);

  // It forgets its sessions.
  await everything.stop("SIGKILL");
  await startEverything();
  expect(await echo()).toBe("Echo: hello");
});
