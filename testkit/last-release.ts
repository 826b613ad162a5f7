/** The last release, which `testkit/get-clients.sh` builds from this repository's history. */
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const LAST_RELEASE = fileURLToPath(new URL("../.tools/last-release", import.meta.url));
export const OLD_PCX = join(LAST_RELEASE, "dist/cli/main.js");
