default_tier: trial
tiers:
  vip:   {share: 9, rate: 200/s, retry_rate: 20/s}
  trial: {share: 1, rate: 60/min, burst: 10}
tenants:
  A01: {tier: vip}
retry:
  - {reason: timeout, tier: vip, retries: 5, initial: 1s, max: 1m}
  - {retries: 2, initial: 10s}
