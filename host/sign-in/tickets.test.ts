import { expect, test } from "vitest";
import { HOUR } from "../../proto/units.ts";
import { startEmbeddedMesh } from "../../testkit/mesh.ts";
import { MAX_TICKETS_EACH, Tickets } from "./tickets.ts";

const ticketOf = (name: string, lifeMs = HOUR) => ({ name, tokenIds: [], expiresAt: Date.now() + lifeMs });

test("a ticket is stored as a hash, is taken once, and is good only as its own kind", async () => {
  const { state } = await startEmbeddedMesh();
  const links = new Tickets(state, "link");
  const secret = await links.issue(ticketOf("ada"));
  const stored = await state.list("sessions", { limit: 10 });
  expect(stored.map(({ key, value }) => `${key} ${Buffer.from(value)}`.includes(secret.slice(-32)))).toEqual([false]);
  expect(await new Tickets(state, "session").read(secret)).toBeUndefined();
  for (const wrong of ["", "a/b", `${secret}0`, `${secret.slice(0, 16)}${"0".repeat(64)}`])
    expect(await links.take(wrong)).toBeUndefined();
  const takers = await Promise.all(Array.from({ length: 10 }, () => links.take(secret)));
  expect(takers.filter(Boolean)).toMatchObject([{ name: "ada" }]);
});

test("a person's oldest ticket makes way, and those that have expired are refused and swept", async () => {
  const { state } = await startEmbeddedMesh();
  const tickets = new Tickets(state, "session");
  const secrets = [await tickets.issue(ticketOf("bob")), await tickets.issue(ticketOf("bob", -1))];
  for (let count = 0; count <= MAX_TICKETS_EACH; count++) secrets.push(await tickets.issue(ticketOf("ada")));
  const names = await Promise.all(secrets.map(async (secret) => (await tickets.read(secret))?.name));
  expect(names).toEqual(["bob", undefined, undefined, ...Array(MAX_TICKETS_EACH).fill("ada")]);
  await tickets.sweep();
  expect(await state.list("sessions", { limit: 100 })).toHaveLength(MAX_TICKETS_EACH + 1);
});
