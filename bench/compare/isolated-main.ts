/** The program behind `isolated`. */
import { messageOf } from "../../proto/failure.ts";
import { Stage } from "../stage.ts";
import { cannotJudge } from "./report.ts";
import type { Suite } from "./suite.ts";

const [moduleUrl = "", setting = ""] = process.argv.slice(2);
const { inside }: { inside: Suite } = await import(moduleUrl);
await Stage.use((stage) => inside({ ...JSON.parse(setting), stage })).catch((error) =>
  cannotJudge("the rest of this suite", messageOf(error)),
);
