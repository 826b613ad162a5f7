import { BedrockRuntimeClient } from "@aws-sdk/client-bedrock-runtime";
import { STSClient } from "@aws-sdk/client-sts";
import { expect, test } from "vitest";
import { awsUrlOf } from "./aws.ts";

const REGIONS =
  "us-east-1 us-gov-west-1 cn-north-1 eusc-de-east-1 eu-isoe-west-1 us-iso-east-1 us-isob-east-1 us-isof-south-1";

test.each(REGIONS.split(" "))("STS and Bedrock in %s are where AWS's SDK has them", (region) => {
  const originOf = ({ config }) =>
    config.endpointProvider({ Region: region, UseFIPS: false, UseDualStack: false }).url.origin;
  expect(awsUrlOf("sts", region)).toBe(originOf(new STSClient({ region })));
  expect(awsUrlOf("bedrock-runtime", region)).toBe(originOf(new BedrockRuntimeClient({ region })));
});
