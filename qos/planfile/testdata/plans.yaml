default_tier: trial
tiers:
  vip:   {share: 9, rate: 200/s, burst: 50, retry_rate: 20/s}
  trial: {share: 1, rate: 600/min, retry_rate: 2/s, max_in_flight: 2}
tenants:
  A01: {tier: vip}
  A03: {tier: vip, rate: unlimited, weight: 3}
retry:
  - {reason: timeout, tier: vip, retries: 5, initial: 1s, max: 1m}
  - {retries: 2, initial: 500ms}
