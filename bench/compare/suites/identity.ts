import { randomUUID } from "node:crypto";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { connectionTo, startPcx, TOKEN } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog, throughConnection } from "../gateways.ts";
import { judge, median, say, spread } from "../report.ts";
import { costRatios, printStandings, race, type Standing } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const MOST_TIMES_THE_CPU = 1.05;
const ISSUER = "https://oidc.cluster.example";
const SUBJECT = "system:serviceaccount:shop:billing";

/** Requests with a Kubernetes pod's JWT beside requests with a token, to one process. */
export const identity: Suite = async (setting) => {
  const { stage, core } = setting;
  const upstream = await startUpstream(stage, { tls: true });
  const { jwt, jwks } = await tokenOfPod();
  const config = {
    issuers: { cluster: { url: ISSUER, audience: "pcx", jwks } },
    connections: { api: connectionTo(upstream) },
    callers: { bench: { token: TOKEN, identities: [{ issuer: "cluster", subject: SUBJECT }], connections: ["api"] } },
  };
  const up = await startPcx(stage, { name: "pcx", args: ["up"], config, core });
  const withToken = { ...throughConnection(up, "api"), name: "With a token" };
  const withJwt = { ...withToken, name: "With a JWT", headers: { authorization: `Bearer ${jwt}` } };

  const standings = await race([withJwt, withToken], setting, wrkDriver(stage));
  requireWholeLog(stage, up);
  say(`The JWT has ${jwt.length} characters, and the token ${TOKEN.length}.`);
  printStandings(standings);
  const ratios = costRatios(...(standings as [Standing, Standing]));
  const target = `CPU per request with a JWT at most ${MOST_TIMES_THE_CPU} times that with a token`;
  judge(target, spread(ratios), median(ratios) <= MOST_TIMES_THE_CPU);
};

async function tokenOfPod(): Promise<{ jwt: string; jwks: string }> {
  const { publicKey, privateKey } = await generateKeyPair("RS256");
  const kid = randomUUID();
  const named = (name: string): object => ({ name, uid: randomUUID() });
  const about = { node: named("node-1"), pod: named("billing-7d9f8b6c5-x2k4p"), serviceaccount: named("billing") };
  const claims = { iss: ISSUER, sub: SUBJECT, aud: ["pcx"], "kubernetes.io": { namespace: "shop", ...about } };
  const jwt = await new SignJWT(claims)
    .setProtectedHeader({ alg: "RS256", kid })
    .setJti(randomUUID())
    .setIssuedAt()
    .setNotBefore("0s")
    .setExpirationTime("1d")
    .sign(privateKey);
  return { jwt, jwks: JSON.stringify({ keys: [{ ...(await exportJWK(publicKey)), kid }] }) };
}
