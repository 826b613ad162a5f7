export const TIERS = {
  nats: ["nats-1", "nats-2", "nats-3"],
  host: ["host-1", "host-2"],
  gateway: ["gateway-1", "gateway-2"],
  node: ["node-1", "node-2"],
} as const;

export type Tier = keyof typeof TIERS;
export type Name = (typeof TIERS)[Tier][number];

export const PCX_NAMES: readonly Name[] = [...TIERS.host, ...TIERS.gateway, ...TIERS.node];
export const NAMES: readonly Name[] = [...TIERS.nats, ...PCX_NAMES];
