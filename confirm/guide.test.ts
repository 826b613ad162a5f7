import { load } from "js-yaml";
import { expect, test } from "vitest";
import { startBank } from "../testkit/confirm.ts";
import { KEY } from "../testkit/gateway.ts";
import { blockIn, commandsIn, follow } from "../testkit/manual.ts";
import { needs } from "../testkit/needs.ts";
import { startPcx } from "../testkit/pcx.ts";

const GUIDE = "docs/guides/confirm.md";
const said = (words) => ({ code: 0, stdout: expect.stringMatching(words) });

test("every command of the guide does what its page says", async () => {
  needs("curl");
  const github = await startBank();
  const config = load(blockIn(GUIDE, "Name the requests", "yaml"));
  Object.assign(config.connections.github, github.connection);
  const pcx = await startPcx(config, { env: { GITHUB_TOKEN: KEY } });
  const commands = ["Send one", "Approve it"]
    .flatMap((heading) => commandsIn(GUIDE, heading))
    .map((command) => command.replace("http://127.0.0.1:7400", pcx.gateway));

  const held = said('"code":"approval_required"');
  expect(await follow(commands, { cwd: pcx.folder })).toMatchObject([
    ...[said(/^pcx_/), said(/^held/), held],
    ...[said(/asked by helper.*POST http:\S+\/issues.*Flaky test/s), said("approved"), held, said('"id"')],
  ]);
  expect(github.arrived()).toEqual(['POST /repos/acme/shop/issues {"title":"Flaky test"}']);
});
