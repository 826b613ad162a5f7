import { awsUrlOf } from "../../../proto/config/aws.ts";
import type { AuthOf } from "../../../proto/config/connection.ts";
import { onFirstUse } from "../../http/first-use.ts";
import type { Credential, Signer } from "../credential.ts";
import { type Grant, isToken, positive } from "../grant.ts";

/** Few gateways need it, and it slows a start. */
const loadSigV4 = onFirstUse(() => import("../sigv4.ts"));

export function aws(auth: AuthOf<"aws">): Credential {
  const { region, service, roleArn, accessKeyId = "", secretAccessKey = "", sessionToken } = auth;
  const ownKeys = { accessKeyId, secretAccessKey, sessionToken };
  const sign: Signer = (request, token) => {
    const credentials = token?.signingKeys ? { ...token.signingKeys, sessionToken: token.value } : ownKeys;
    return loadSigV4().then((loaded) => loaded.sign({ region, service, credentials }, request));
  };
  return {
    headers: [],
    sign,
    grant: roleArn === undefined ? undefined : webIdentityGrant(roleArn, auth),
    refusalStatus: 403,
    awsService: service,
    secrets: [sessionToken ?? ""],
  };
}

/** STS's AssumeRoleWithWebIdentity, which takes no signature. */
function webIdentityGrant(roleArn: string, { region, tokenFile, sessionName = "pcx", stsUrl }: AuthOf<"aws">): Grant {
  const url = new URL(stsUrl ?? awsUrlOf("sts", region));
  return {
    url,
    tokenFile,
    request(_, fileToken) {
      const form = new URLSearchParams({
        Action: "AssumeRoleWithWebIdentity",
        Version: "2011-06-15",
        RoleArn: roleArn,
        RoleSessionName: sessionName,
        WebIdentityToken: fileToken,
      });
      const headers = ["Content-Type", "application/x-www-form-urlencoded"];
      return { url, headers, body: form.toString(), secrets: [fileToken] };
    },
    read({ AccessKeyId: accessKeyId, SecretAccessKey: secretAccessKey, SessionToken: accessToken, Expiration }) {
      if (!isToken(accessKeyId) || !isToken(secretAccessKey) || !isToken(accessToken)) return undefined;
      const lifeMs = positive(Date.parse(`${Expiration}`) - Date.now());
      return { accessToken, lifeMs, signingKeys: { accessKeyId, secretAccessKey } };
    },
  };
}
