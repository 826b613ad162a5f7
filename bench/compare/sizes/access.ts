/** The inputs of identities and held requests. */
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { KiB } from "../../../proto/units.ts";
import { HEADERS } from "../../pcx.ts";
import { expectSame, type Input, times } from "./input.ts";
import { configure, eachOf, expectStatus } from "./jobs.ts";

const ISSUER = "https://oidc.cluster.example";

function heldRequests(shapeOf: (size: number) => { count: number; bytes: number }): Input["prepare"] {
  return async (subject, size) => {
    const { count, bytes } = shapeOf(size);
    const api = { ...subject.servers.connections.api, confirm: ["POST /**"] };
    const config = { connections: { api }, approvals: { hold: "0s" } };
    await configure(subject, `held-${size}`, { connections: ["api"] }, config);
    const init = { method: "POST", headers: HEADERS, body: "x".repeat(bytes) };
    return async (round) => {
      await eachOf(
        times(count, (at) => `${subject.gateway}/c/api/${size}/${round}/${at}`),
        (url) => expectStatus(url, init, 403),
      );
      const questions = await subject.owner.approvals.list({});
      expectSame(questions.length, count);
      for (const { id } of questions) await subject.owner.approvals.reject(id, {});
    };
  };
}

export const ACCESS: readonly Input[] = [
  {
    title: "New JWTs, with a key and an identity for each ten",
    usual: 100,
    unit: "JWTs",
    async prepare(subject, size) {
      const pairs = await Promise.all(times(size / 10, () => generateKeyPair("ES256")));
      const keys = await Promise.all(
        pairs.map(async ({ publicKey }, at) => ({ ...(await exportJWK(publicKey)), kid: `${at}` })),
      );
      const issuers = { cluster: { url: ISSUER, audience: "pcx", jwks: JSON.stringify({ keys }) } };
      const identities = keys.map(({ kid }) => ({ issuer: "cluster", subject: `team-${kid}:*` }));
      const connections = { api: subject.servers.connections.api };
      await configure(subject, `pods-${size}`, { identities, connections: ["api"] }, { issuers, connections });
      return (round) =>
        eachOf(
          pairs.flatMap(({ privateKey }, kid) => times(10, (pod) => ({ privateKey, kid, pod }))),
          async ({ privateKey, kid, pod }) => {
            const jwt = await new SignJWT({ iss: ISSUER, aud: "pcx", sub: `team-${kid}:${round}-${pod}` })
              .setProtectedHeader({ alg: "ES256", kid: `${kid}` })
              .setExpirationTime("1h")
              .sign(privateKey);
            await expectStatus(
              `${subject.gateway}/c/api/orders/1`,
              { headers: { authorization: `Bearer ${jwt}` } },
              200,
            );
          },
        );
    },
  },
  {
    title: "Requests that are held, listed and rejected",
    usual: 10,
    unit: "requests",
    prepare: heldRequests((size) => ({ count: size, bytes: KiB })),
  },
  {
    title: "The bodies of five such requests",
    usual: 25,
    unit: "KB",
    prepare: heldRequests((size) => ({ count: 5, bytes: size * KiB })),
  },
];
