import { request as forward } from "node:http";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { consentAt, startAuthorizationServer } from "../../testkit/authorization-server.ts";
import { until } from "../../testkit/gateway.ts";
import { textOf } from "../../testkit/mcp.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { launch, launchPcx, startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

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
  const { owner, folder } = await startPcx({
    connections: { everything: { url, private: LOOPBACK, auth: { type: "oauth2" } } },
    modules: { everything: { mcp: { connection: "everything" } } },
  });

  issuer.lifeSeconds = 4;
  const login = launchPcx(["connection", "login", "everything"], { cwd: folder });
  const [page] = await until(() => /^http\S+$/m.exec(login.stderr()));
  await fetch(await consentAt(page));
  expect(await login.exited).toMatchObject({ code: 0 });

  const echo = () => textOf(owner, "everything.echo", { message: "hello" });
  expect(await echo()).toBe("Echo: hello");
  expect((await owner.modules.get("everything")).tools.length).toBeGreaterThan(10);
  const reports = [];
  const input = { duration: 0.3, steps: 3 };
  await owner.tools.follow("everything.trigger-long-running-operation", input, ({ progress }) =>
    reports.push(progress),
  );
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
