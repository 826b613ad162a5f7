import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { AS_CI, BEARER, KEY, recordOf, startHoldingUpstream } from "../../testkit/gateway.ts";
import { open } from "../../testkit/http.ts";
import { startPcx } from "../../testkit/pcx.ts";

const MASKED = "*".repeat(KEY.length);

async function startEchoes() {
  const upstream = await startHoldingUpstream();
  const { connection } = upstream;
  const pcx = await startPcx({
    connections: {
      api: { ...connection, auth: BEARER, headers: { "X-App": { secret: "app-secret" }, "X-Version": "2026-12-25" } },
      basic: { ...connection, auth: { type: "basic", user: "account-17", password: KEY } },
      query: { ...connection, auth: { type: "query", name: "key", token: KEY } },
      short: { ...connection, auth: { type: "bearer", token: "abcde" } },
    },
  });
  const through = async (name: string, reply: (response: ServerResponse) => unknown) => {
    const asking = pcx.ask(`/c/${name}/hold`);
    await reply(await upstream.nextHeld());
    return asking;
  };
  const stream = async (headers: Record<string, string>) => {
    const opening = open(pcx.gateway, "/c/api/hold", { headers: AS_CI });
    const source = await upstream.nextHeld();
    source.writeHead(200, headers).flushHeaders();
    return { source, reply: (await opening).setEncoding("utf8") };
  };
  return { pcx, through, stream };
}

test("an echoed credential is masked in the head, body and trailers, in each form, across chunks", async () => {
  const { pcx, through, stream } = await startEchoes();

  const echoed = await through("api", (response) =>
    response.writeHead(401, `Bad ${KEY}`, { "x-echo": `was ${KEY}` }).end(`${KEY} app-secret 2026-12-25`),
  );
  expect(echoed).toMatchObject({ headers: { "x-echo": `was ${MASKED}` }, text: `${MASKED} ********** 2026-12-25` });
  expect(await recordOf(pcx, echoed)).toMatchObject({ masked: true });

  const forms = [encodeURIComponent(KEY), KEY.replace("/", "\\/"), btoa(KEY), btoa(`x${KEY}`), btoa(`Bearer  ${KEY}`)];
  for (const form of forms) {
    const answer = await through("api", (response) => response.setHeader("x-echo", form).end(form));
    expect(answer.text).toMatch(/^[^*]{0,11}\*{25,}[^*]{0,4}$/);
    expect([answer.text.length, answer.headers["x-echo"]]).toEqual([form.length, answer.text]);
  }
  expect((await through("query", (reply) => reply.end(reply.req.url))).text).toMatch(/^\/hold\?key=\*+$/);
  const ofBasic = await through("basic", (reply) => reply.end(`account-17 ${KEY} ${reply.req.headers.authorization}`));
  expect(ofBasic.text).toMatch(/^account-17 \*+ Basic \*+$/);
  expect((await through("short", (reply) => reply.end("abcde"))).text).toBe("abcde");
  const honest = await through("api", (reply) => reply.end(KEY.slice(0, -1)));
  expect(honest.text).toBe(KEY.slice(0, -1));
  expect(await recordOf(pcx, honest)).not.toHaveProperty("masked");

  for (const cut of [1, 3, 4, KEY.length - 1]) {
    const { source, reply } = await stream({});
    source.write(`<${KEY.slice(0, cut)}`);
    const [first] = await once(reply, "data");
    source.addTrailers({ "x-echo": KEY });
    source.end(`${KEY.slice(cut)}>`);
    const passed = cut <= 3 ? cut : 0;
    expect(first + (await text(reply))).toBe(`<${KEY.slice(0, passed)}${MASKED.slice(passed)}>`);
    expect(reply.trailers).toEqual({ "x-echo": MASKED });
  }
});
