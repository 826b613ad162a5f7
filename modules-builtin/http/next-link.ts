import type { HttpAsk } from "../../proto/module/http-port.ts";
import { placeOf } from "./redirect.ts";

/**
 * RFC 8288. A comma or an angle bracket may stand inside a URL, or inside a quoted parameter. A quote that is never
 * closed runs to the end, which also keeps the search linear.
 */
const LINK = /<([^<>]*)>((?:"(?:[^"\\]|\\.)*"?|[^,"<])*)/g;
const PARAMETER = /;\s*([^\s;=]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"?|([^\s;]*))/g;

/** Where a `Link` header says that the next page is: a path if that is below the connection's URL, or else a whole URL. */
export function nextLink(ask: HttpAsk, header = ""): string | null {
  for (const [, written = "", parameters = ""] of header.matchAll(LINK)) {
    const [, , quoted, bare] =
      [...parameters.matchAll(PARAMETER)].find(([, name]) => name?.toLowerCase() === "rel") ?? [];
    // One that cannot be followed is given as it came. Leaving it out would pass for the last page.
    if (/(^|\s)next(\s|$)/i.test(quoted ?? bare ?? "")) return placeOf(ask, written)?.target ?? written;
  }
  return null;
}
