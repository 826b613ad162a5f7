/** The first bytes of every HTTP/2 connection. */
const PREFACE = Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");

/**
 * Undefined while the bytes so far could be either. They decide even after TLS has agreed on `h2`, since Go offers
 * that to an `https://` proxy and then sends its CONNECT in HTTP/1.1.
 */
export function beginsHttp2(bytes: Buffer): boolean | undefined {
  const length = Math.min(bytes.length, PREFACE.length);
  if (bytes[0] !== PREFACE[0] || bytes.compare(PREFACE, 0, length, 0, length) !== 0) return false;
  return length === PREFACE.length ? true : undefined;
}
