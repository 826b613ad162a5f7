/** A Python package's page in a registry's "simple" index, in JSON or in the HTML that many mirrors still send. */
import { unescape as percentDecode } from "node:querystring";
import { z } from "zod";
import { PcxError } from "../../../proto/failure.ts";
import type { Download, Registries } from "./registries.ts";

const HEADERS = {
  accept: "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1",
  "accept-encoding": "gzip",
};
const HREF = /<a\s[^<>]{0,2000}?href\s*=\s*["']([^"']+)/gi;

const JsonPage = z.object({
  files: z.array(
    z.object({ url: z.string(), filename: z.string(), hashes: z.object({ sha256: z.string().optional() }) }),
  ),
});

export interface IndexedFile {
  readonly file: string;
  readonly url: string;
  /** If the index says. */
  readonly sha256: string | undefined;
}

export async function filesInIndex(registries: Registries, name: string): Promise<IndexedFile[]> {
  const page = await registries.get("pypi", `${name}/`, `the package ${name}`, HEADERS);
  return (page.type.includes("json") ? fromJson(page) : fromHtml(page)).flatMap((found) => {
    const url = URL.parse(found.url, page.url);
    return url && /^https?:$/.test(url.protocol)
      ? { ...found, url: url.href, sha256: found.sha256?.toLowerCase() }
      : [];
  });
}

function fromJson({ body, url }: Download): IndexedFile[] {
  try {
    const { files } = JsonPage.parse(JSON.parse(body.toString()));
    return files.map((each) => ({ file: each.filename, url: each.url, sha256: each.hashes.sha256 }));
  } catch {
    throw new PcxError(
      "upstream_failed",
      `${url} is not a page of a Python index; have customModules.registries checked`,
    );
  }
}

function fromHtml({ body }: Download): IndexedFile[] {
  return Array.from(body.toString().matchAll(HREF), ([, href = ""]) => {
    const [url = "", fragment = ""] = href.replaceAll("&amp;", "&").split(/(?<!&)#/);
    const file = percentDecode(url.split("?")[0]?.split("/").at(-1) ?? "");
    return { file, url, sha256: /^sha256=(\w+)/.exec(fragment)?.[1] };
  });
}
