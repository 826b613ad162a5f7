/** The inputs of identities and held requests. */
import { setTimeout as sleep } from "node:timers/promises";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { KiB, SECOND } from "../../../proto/units.ts";
import { HEADERS, TOKEN } from "../../pcx.ts";
import { expectSame, type Input, type Subject, times } from "./input.ts";

const ISSUER = "https://oidc.cluster.example";
const APPLIED_WITHIN_MS = 30 * SECOND;
/** From its commit until a change is in force on a gateway. */
const IN_FORCE_MS = SECOND;
const SENDERS = 10;

/** Saves a pcx.yaml whose one caller has these rights, and waits until it is in force. */
async function configure({ edit, owner }: Subject, name: string, rights: object, config?: object): Promise<void> {
  edit({ ...config, callers: { [name]: { token: TOKEN, ...rights } } });
  const deadline = Date.now() + APPLIED_WITHIN_MS;
  while (Date.now() < deadline && !(await owner.callers.get(name).catch(() => false))) await sleep(100);
  await sleep(IN_FORCE_MS);
}

async function eachOf<T>(items: T[], send: (item: T) => Promise<void>): Promise<void> {
  const unsent = items.values();
  await Promise.all(
    times(SENDERS, async () => {
      for (const item of unsent) await send(item);
    }),
  );
}

async function expectStatus(url: string, init: RequestInit, status: number): Promise<void> {
  const response = await fetch(url, init);
  await response.arrayBuffer();
  expectSame(response.status, status);
}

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
