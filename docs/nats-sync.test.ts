import { readFileSync } from "node:fs";
import { expect, test } from "vitest";

test.for(["mesh.md", "guides/mesh.md", "storage.md", "../deploy/nats/server.conf"])(
  "the NATS server that %s sets up syncs each write",
  (file) => {
    const blocks = readFileSync(new URL(file, import.meta.url), "utf8").match(/jetstream:? \{[^}]*\}/g) ?? [];
    expect(blocks).not.toEqual([]);
    for (const block of blocks) expect(block).toContain("sync_interval: always");
  },
);
