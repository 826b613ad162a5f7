import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { loginBinding } from "../../access/connection-secret.ts";
import { createKeyFile, Keyring } from "../../access/keyring.ts";
import { encodeJson } from "../../mesh/format.ts";
import { decodeGatewayRequest } from "../../proto/gateway/rpc.ts";
import { startEmbeddedMesh, startReplica } from "../../testkit/mesh.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { Store } from "../core/store/store.ts";
import { ConnectionLogins, LOGIN_LIFE_MS } from "./connection-logins.ts";

const API = { workspace: "default", name: "api", url: "https://api.test" };

/** Gives the connection's login as it is then stored. */
async function finishAfter(ms: number) {
  const mesh = await startEmbeddedMesh();
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  const keyring = new Keyring(keyFile);
  const store = new Store(mesh, await startReplica({ mesh }), keyring);
  await store.change({ author: "ada", reason: "test" }, (change) => change.put("connection", ["default", "api"], API));
  const answers = {
    begin: { url: "https://id.test/auth", attempt: "" },
    finish: keyring.seal(keyring.newest, loginBinding(API), { refreshToken: "token" }).toString("base64"),
  };
  await mesh.requests.serve({ tier: "gateway" }, async ({ body }) =>
    encodeJson(answers[decodeGatewayRequest(body).step]),
  );

  const logins = new ConnectionLogins(mesh, store);
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => void vi.useRealTimers());
  const { url } = await logins.begin(API, "ada", "https://pcx.test/callback");
  vi.setSystemTime(Date.now() + ms);
  await logins.finish(API, "ada", `https://pcx.test/callback${new URL(url).search}`);
  return store.documents.get("connection", "default", "api").login;
}

test("a login must be finished within 10 min", async () => {
  expect(await finishAfter(LOGIN_LIFE_MS - 1)).toMatchObject({ by: "ada", renews: true });
  const refusal = { code: "invalid", message: expect.stringMatching(/has expired.*begin again/) };
  await expect(finishAfter(LOGIN_LIFE_MS)).rejects.toMatchObject(refusal);
});
