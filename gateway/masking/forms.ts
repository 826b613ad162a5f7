/** Anything shorter would turn up in honest replies, and masking it would damage them. */
export const MIN_SECRET_LENGTH = 6;

/** The spellings in which an upstream is likely to echo a secret. */
export function formsOf(secret: string): string[] {
  if (secret.length < MIN_SECRET_LENGTH) return [];
  const base64 = base64Forms(Buffer.from(secret));
  const base64url = base64.map((form) => form.replaceAll("+", "-").replaceAll("/", "_"));
  return [secret, ...base64].flatMap((form) => [form, ...urlForms(form), ...jsonForms(form)]).concat(base64url);
}

/** Inside longer base64 text a secret has three spellings, by its offset. Characters shared with neighbours are cut. */
function base64Forms(secret: Buffer): string[] {
  return [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), secret])
      .toString("base64")
      .slice(Math.ceil((offset * 8) / 6), Math.floor(((offset + secret.length) * 8) / 6)),
  );
}

function urlForms(text: string): string[] {
  const formEncoded = new URLSearchParams([["", text]]).toString().slice(1);
  const strict = formEncoded.replaceAll("+", "%20").replaceAll("*", "%2A").replaceAll("%7E", "~");
  const encoded = [encodeURIComponent(text), formEncoded, strict, strict.replaceAll("%2F", "/")];
  return encoded.flatMap((form) => [form, form.replace(/%[\dA-F]{2}/g, (escaped) => escaped.toLowerCase())]);
}

function jsonForms(text: string): string[] {
  const escaped = JSON.stringify(text).slice(1, -1);
  return [escaped, escaped.replaceAll("/", "\\/")];
}
