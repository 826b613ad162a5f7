import type { PackageFiles } from "../../files/module-package.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import type { RuntimeName } from "../../proto/module/runtimes.ts";
import { MiB } from "../../proto/units.ts";
import { parseProtos } from "../typescript/proto-files.ts";
import { pythonFile } from "./python.ts";
import { typescriptFile } from "./typescript.ts";

const FOLDER = "proto/";
export const MAX_PROTO_BYTES = 2 * MiB;

/** Message code for each file in a package's `proto/`, by its path in the package. */
export function generateMessages(files: PackageFiles, runtime: RuntimeName): Map<string, string> {
  const protos = new Map(
    [...files]
      .filter(([path]) => path.startsWith(FOLDER) && path.endsWith(".proto"))
      .map(([path, content]) => [path.slice(FOLDER.length), content]),
  );
  if ([...protos.values()].reduce((bytes, { length }) => bytes + length, 0) > MAX_PROTO_BYTES) {
    throw new PcxError("too_large", `its proto/ is past the limit of ${MAX_PROTO_BYTES / MiB} MB`);
  }
  const read = (name: string): Uint8Array => {
    const content = protos.get(name);
    if (!content) throw new Error("there is no such file in proto/");
    return content;
  };
  try {
    const parsed = parseProtos([...protos.keys()], read);
    return new Map(parsed.files.map(runtime === "python" ? pythonFile : typescriptFile));
  } catch (error) {
    throw new PcxError("invalid", `its proto/ does not compile: ${messageOf(error)}`);
  }
}
