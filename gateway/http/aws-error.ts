import { PROBLEM_TYPE, type Problem } from "../../proto/http.ts";
import { headerValue, type RawHeaders } from "./headers.ts";

/** The codes that programs catch, and that make an SDK back off. Any other code stays pcx's own. */
const AWS_CODES: Partial<Record<Problem["code"], string>> = {
  denied: "AccessDenied",
  approval_required: "ApprovalRequired",
  rate_limited: "Throttling",
};

/** The service in an AWS SDK's own signature. It tells what the caller can read even when no connection is known. */
export function signedService(requestHeaders: RawHeaders): string | undefined {
  const authorization = headerValue(requestHeaders, "authorization") ?? "";
  return authorization.startsWith("AWS4-") ? /\/([\w-]{1,64})\/aws4_request/.exec(authorization)?.[1] : undefined;
}

/** One of pcx's errors as `service` would write it. An AWS SDK shows the code and message of no other form. */
export function awsError(
  problem: Problem,
  service: string,
  requestHeaders: RawHeaders,
): { headers: RawHeaders; body: string } {
  const { status, requestId } = problem;
  const awsCode = AWS_CODES[problem.code];
  // Without the name, a refusal would read as IAM's.
  const message = `pcx: ${problem.detail}`;
  const error = element("Code", awsCode ?? problem.code) + element("Message", message);
  const id = element("RequestId", requestId);
  const xml = (idHeader: string, root: string): { headers: RawHeaders; body: string } => ({
    headers: ["Content-Type", "application/xml", idHeader, requestId],
    body: `<?xml version="1.0" encoding="UTF-8"?>\n${root}\n`,
  });

  if (service.startsWith("s3") && !/^s3(tables|vectors)$/.test(service))
    return xml("x-amz-request-id", `<Error>${error}${id}</Error>`);
  if (service === "ec2") {
    const errors = `<Errors><Error>${error}</Error></Errors>`;
    return xml("x-amzn-RequestId", `<Response>${errors}${element("RequestID", requestId)}</Response>`);
  }
  if (service === "route53" || service === "cloudfront" || isQueryProtocol(service, requestHeaders)) {
    const type = element("Type", status < 500 ? "Sender" : "Receiver");
    return xml("x-amzn-RequestId", `<ErrorResponse><Error>${type}${error}</Error>${id}</ErrorResponse>`);
  }
  // The JSON protocols ignore other fields, so this is still the problem document that other clients expect.
  const type = awsCode ? `${awsCode}Exception` : problem.code;
  return {
    headers: ["Content-Type", PROBLEM_TYPE, "x-amzn-RequestId", requestId, "x-amzn-ErrorType", type],
    body: `${JSON.stringify({ ...problem, __type: type, message })}\n`,
  };
}

/** STS, IAM, SNS and others are called with forms. A form sent to API Gateway belongs to the API behind it. */
function isQueryProtocol(service: string, requestHeaders: RawHeaders): boolean {
  const type = headerValue(requestHeaders, "content-type") ?? "";
  return service !== "execute-api" && type.startsWith("application/x-www-form-urlencoded");
}

function element(name: string, text: string): string {
  // XML 1.0 cannot hold most control characters, even as references.
  const escaped = text.replace(/\p{Cc}/gu, " ").replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);
  return `<${name}>${escaped}</${name}>`;
}
