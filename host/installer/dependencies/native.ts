import type { CustomPolicy } from "../../../proto/api/custom-modules.ts";
import { normalName } from "./requirements-lock.ts";

/** Each has wheels for CPython 3.11 to 3.14, and for the free-threaded 3.14. */
const NATIVE_PACKAGES = {
  cffi: "2.1.1",
  cryptography: "51.0.1",
  lxml: "6.2.1",
  markupsafe: "3.0.4",
  numpy: "2.4.6",
  pandas: "3.1.2",
  pillow: "13.0.0",
  "pydantic-core": "2.50.5",
  pyyaml: "6.0.5",
  regex: "2026.12.23",
  scipy: "1.17.1",
};

/** The one version of each Python package that may bring machine code. */
export function nativePins(changes: CustomPolicy["native"] = {}): Map<string, string> {
  const pins = new Map(Object.entries(NATIVE_PACKAGES));
  for (const [name, version] of Object.entries(changes)) {
    if (version) pins.set(normalName(name), version);
    else pins.delete(normalName(name));
  }
  return pins;
}
