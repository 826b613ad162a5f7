/** Modules for tests that go through the built `pcx`. */
import { chmodSync } from "node:fs";
import { folderWith } from "./module-calls.ts";
import { scratchFolder } from "./scratch.ts";

const PROTO = `syntax = "proto3";
import "google/protobuf/struct.proto";
service Tools { RPCS }`;

/** The folder of a module whose tools take and give any object. `options` and each handler are JavaScript. */
export function moduleWith(options: string, tools: Record<string, [effect: string, handler: string]>): string {
  const rpcs = Object.keys(tools).map(
    (name) => `rpc ${name}(google.protobuf.Struct) returns (google.protobuf.Struct);`,
  );
  const served = Object.entries(tools).map(
    ([name, [effect, handler]]) => `.tool("/Tools/${name}", { effect: "${effect}" }, ${handler})`,
  );
  return folderWith({
    "proto/tools.proto": PROTO.replace("RPCS", rpcs.join("\n")),
    "module.js": `import fs from "node:fs";
      import { Module } from "pcx-mesh/module";
      new Module({ id: "test", version: "1.0.0", proto: "tools.proto", ${options} })${served.join("")}.run();`,
  });
}

/** A folder that the sandbox's own user can write in. */
export function openFolder(): string {
  const folder = scratchFolder();
  chmodSync(folder, 0o777);
  return folder;
}
