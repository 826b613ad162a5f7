import { Effect, Module, ModuleError } from "@post-cortex/module";
import semver from "semver";

export const module = new Module({
  id: "releases",
  version: "0.1.0",
  proto: "releases/v1/releases.proto",
  description: "Compares version numbers.",
});

module.tool<{ versions: string[]; range: string }>(
  "/example.releases.v1.Releases/Pick",
  { effect: Effect.READ, required: ["range"] },
  async (_ctx, { versions, range }) => {
    const version = semver.maxSatisfying(versions, range);
    if (!version) throw new ModuleError("not_found", `no version is within ${range}`);
    return { version };
  },
);

module.run();
