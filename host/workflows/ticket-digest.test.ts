import { randomBytes } from "node:crypto";
import { buffer } from "node:stream/consumers";
import { load } from "js-yaml";
import PostalMime from "postal-mime";
import { Webhook } from "standardwebhooks";
import { expect, test } from "vitest";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { KEY, tokenOf, withTokens } from "../../testkit/gateway.ts";
import { blockIn, readPage } from "../../testkit/manual.ts";
import { clientOf } from "../../testkit/pcx.ts";
import { startProvider } from "../../testkit/providers.ts";
import { startMailServer } from "../../testkit/smtp.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const [PAGES, PER_PAGE, HALFWAY] = [200, 25, 100];
const PATIENCE = { timeout: 90_000, interval: 200 };
const PARTNER_SECRET = `whsec_${randomBytes(32).toString("base64")}`;

const subjectsOn = (page) => Array.from({ length: PER_PAGE }, (_, at) => `Ticket ${page * PER_PAGE + at}`);

/** It never answers the first request for the page halfway, and is once too busy for another. */
async function startHelpdesk() {
  const asked = [];
  const upstream = await startUpstream(({ url, headers }, response) => {
    const here = new URL(url, upstream.url);
    const page = Number(here.searchParams.get("page"));
    const isFirstTry = !asked.includes(page);
    asked.push(page);
    if (headers.authorization !== `Bearer ${KEY}` || `${here.searchParams.getAll("product")}` !== "a & b")
      return response.writeHead(400).end();
    if (isFirstTry && page === HALFWAY) return;
    if (isFirstTry && page === 150) return response.writeHead(429, { "retry-after": "1" }).end();
    here.searchParams.set("page", `${page + 1}`);
    if (page + 1 < PAGES) response.setHeader("link", `<${here}>; rel="next"`);
    const tickets = subjectsOn(page).map((subject) => ({ subject, description: "It broke. ".repeat(100) }));
    response.setHeader("content-type", "application/json").end(JSON.stringify(tickets));
  });
  return { ...upstream, asked };
}

/** It loses its first reply, and refuses the second delivery. */
async function startPartner() {
  const deliveries = [];
  const upstream = await startUpstream(async (request, response) => {
    const event = new Webhook(PARTNER_SECRET).verify(await buffer(request), request.headers);
    const count = deliveries.push({ id: request.headers["webhook-id"], event });
    if (count === 1) request.socket.destroy();
    else response.writeHead(count === 2 ? 503 : 204).end();
  });
  return { ...upstream, deliveries };
}

test("the ticket digest loses no page when its host is killed halfway", { timeout: 180_000 }, async () => {
  const [helpdesk, partner, model, outbox, fleet] = await Promise.all([
    startHelpdesk(),
    startPartner(),
    startProvider("anthropic"),
    startMailServer(sharedCertificate(["127.0.0.1", "mail.test"]), { disabledCommands: ["STARTTLS", "AUTH"] }),
    startFleet(),
  ]);
  const written = blockIn("examples/README.md", "A whole job", "yaml");
  const { connections, callers } = load(
    written.replace("${HELPDESK_TOKEN}", KEY).replace("${PARTNER_SECRET}", PARTNER_SECRET),
  );
  for (const [name, { connection }] of Object.entries({ helpdesk, partner, outbox }))
    Object.assign(connections[name], { url: connection.url, private: connection.private });
  Object.assign(connections.claude, model.connection);
  const doomed = await fleet.host({ config: { connections, callers: withTokens({ ...callers, bo: callers.ada }) } });
  const [survivor] = await Promise.all([fleet.host(), fleet.gateway()]);
  const { owner } = survivor;

  const { approval } = await doomed.owner.workflows.add({ source: readPage("examples/workflows/ticket-digest.yaml") });
  const dry = await doomed.owner.runs.start("ticket-digest", { inputs: { product: "a" }, dry: true });
  expect([(await doomed.owner.runs.wait(dry.id)).status, helpdesk.asked]).toEqual(["succeeded", []]);
  await doomed.owner.approvals.approve(approval);
  const { path, secret } = await doomed.owner.workflows.setWebhookSecret("ticket-digest");
  const [body, now] = ['{"product":"a & b"}', new Date()];
  const headers = {
    "webhook-id": "msg_1",
    "webhook-timestamp": `${Math.floor(now.getTime() / 1000)}`,
    "webhook-signature": new Webhook(secret).sign("msg_1", now, body),
  };
  const { run: id } = await (await fetch(doomed.admin + path, { method: "POST", headers, body })).json();

  await expect.poll(() => helpdesk.asked.at(-1), PATIENCE).toBe(HALFWAY);
  await doomed.stop("SIGKILL");
  await expect.poll(() => owner.approvals.list(), PATIENCE).toHaveLength(1);
  const everyPage = [...Array(PAGES).keys()];
  expect(helpdesk.asked).toEqual([...everyPage, HALFWAY, 150].sort((a, b) => a - b));
  expect(model.bodies.map((sent) => sent.match(/Ticket \d+/g))).toEqual([everyPage.flatMap(subjectsOn)]);

  const [question] = await owner.approvals.list();
  const approveAs = (name) => clientOf(survivor, tokenOf(name)).approvals.approve(question.id);
  await expect(approveAs("bo")).rejects.toMatchObject({ code: "denied" });
  expect([outbox.received, partner.deliveries]).toEqual([[], []]);
  await approveAs("ada");

  const { status, outputs, steps } = await owner.runs.wait(id);
  expect([status, outputs]).toEqual(["succeeded", { pages: PAGES, tickets: PAGES * PER_PAGE }]);
  expect(steps.pages.rounds[HALFWAY].attempts[0].error.detail).toContain("the host stopped");
  const { text } = steps.digest.output;
  expect(await Promise.all(outbox.received.map(({ raw }) => PostalMime.parse(raw)))).toMatchObject([
    { subject: "Open tickets for a & b", text: expect.stringContaining(text) },
  ]);
  const delivery = { id: partner.deliveries[0].id, event: { data: { tickets: PAGES * PER_PAGE, text } } };
  expect(partner.deliveries).toMatchObject(Array(3).fill(delivery));
});
