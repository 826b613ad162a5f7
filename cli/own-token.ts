import { readTextFile } from "../files/text-file.ts";
import { PcxError } from "../proto/failure.ts";

export function hasOwnToken(env = process.env): boolean {
  return env.PCX_TOKEN !== undefined || env.PCX_TOKEN_FILE !== undefined;
}

/** `PCX_TOKEN`, or what the file `PCX_TOKEN_FILE` holds now. Kubernetes replaces such a file before its token expires. */
export function readOwnToken({ PCX_TOKEN: token, PCX_TOKEN_FILE: file } = process.env): string | undefined {
  if (token !== undefined && file !== undefined)
    throw new PcxError("invalid", "PCX_TOKEN and PCX_TOKEN_FILE are both set; unset one");
  const found = (file ? readTextFile(file) : (token ?? file))?.trim();
  if (found !== "") return found;
  const what = file
    ? `PCX_TOKEN_FILE names ${file}, which is`
    : `${token === undefined ? "PCX_TOKEN_FILE" : "PCX_TOKEN"} is set but`;
  throw new PcxError("invalid", `${what} empty; give it a token`);
}
