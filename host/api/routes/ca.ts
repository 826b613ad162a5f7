import * as api from "../../../proto/api/admin.ts";
import { type CaDocument, certificatesIn, trustedCertificates } from "../../../proto/config/ca.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { type FleetCa, retirePreviousCa } from "../../core/store/ca.ts";
import { type Route, route } from "../route.ts";

function viewOf(ca: CaDocument): api.Ca {
  return { certificate: trustedCertificates(ca) };
}

function infoOf(ca: CaDocument | undefined): api.CaInfo {
  const certificates = certificatesIn(ca ? trustedCertificates(ca) : "").map((each) => ({
    subject: each.subject,
    fingerprint: each.fingerprint256,
    expiresAt: new Date(each.validTo).toISOString(),
    pem: each.toString(),
  }));
  return { owner: ca?.owner, certificates };
}

/** The certificate authority of intercepted tunnels. No route gives its key. */
export function caRoutes(ca: FleetCa, documents: Documents): Route[] {
  return [
    route({
      id: "ca.get",
      method: "GET",
      path: "/ca",
      summary: "Give the certificates that clients of intercepted tunnels must trust. The first request makes the CA",
      needs: "caller",
      reply: api.Ca,
      answer: async () => viewOf(await ca.get()),
    }),
    route({
      id: "ca.describe",
      method: "GET",
      path: "/ca/info",
      summary: "Describe the CA's certificates, if there is a CA yet",
      needs: "person",
      reply: api.CaInfo,
      answer: () => infoOf(documents.get("ca")),
    }),
    route({
      id: "ca.rotate",
      method: "POST",
      path: "/ca/rotate",
      summary: "Replace the CA. Clients that trust only the previous one keep working until it is retired",
      needs: "operator",
      reply: api.Ca,
      answer: async ({ change }) => viewOf(await change("rotate the CA", await ca.prepareRotation())),
    }),
    route({
      id: "ca.retire",
      method: "POST",
      path: "/ca/retire",
      summary: "Drop the CA that the last rotation replaced",
      needs: "operator",
      reply: api.Ca,
      answer: async ({ change }) => viewOf(await change("retire the previous CA", retirePreviousCa)),
    }),
  ];
}
