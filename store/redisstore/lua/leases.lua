-- A claim holds the leases of one call, so that a lease costs no key of its own:
--
--   turns    {name, tier, estimate, express, slow, from, to}: leases of one tenant
--   seqs     each message's sequence; a lease is named by its first index, `at`,
--            and the sequence there becomes 0 when it ends
--   sizes    by `at`, the messages of a lease that has more than one
--   keys     by index, the messages' keys
--   renewed  by `at`, {expires, overrun, alone} of a lease that has been renewed
--   open     how many leases have not ended
local NAME, TIER, ESTIMATE, EXPRESS, SLOW, FROM, TO = 1, 2, 3, 4, 5, 6, 7
local EXPIRES, OVERRUN, ALONE = 1, 2, 3
local SUSPECT_AFTER = 2
local claims = {}

local function loadClaim(id)
  local claim = claims[id]
  if claim == nil then
    claim = call('HGET', CLAIMS, id)
    claim = claim and cmsgpack.unpack(claim)
    claims[id] = claim
  end
  return claim
end

local function saveClaims()
  for id, claim in pairs(claims) do
    if claim and claim.open > 0 then
      call('HSET', CLAIMS, id, cmsgpack.pack(claim))
    elseif claim then
      call('HDEL', CLAIMS, id)
      call('ZREM', EXPIRY, id)
    end
  end
end

local function expiresAt(claim, at)
  local renewed = claim.renewed[at]
  return renewed and renewed[EXPIRES] or claim.claimed + claim.ttl
end

-- liveClaim returns the claim of a lease that has neither ended nor run out.
local function liveClaim(id, at)
  local claim = loadClaim(id)
  return claim and (claim.seqs[at] or 0) > 0 and expiresAt(claim, at) > now and claim
end

-- charge adds worker time to the accounts that a turn is on.
local function charge(t, turn, cost)
  local tier = tiers[turn[TIER]]
  local share = tier.share * tier.portion
  tier.tag = min(tier.tag + cost / share, MAX_TIER_DEBT / share)
  if not turn[EXPRESS] then t.tag = t.tag + cost / t.plan.weight end
end

-- finish ends a lease, and replaces its estimate with what it cost.
local function finish(t, claim, turn, at, cost)
  local tier, renewed = tiers[turn[TIER]], claim.renewed[at]
  if renewed then cost, claim.renewed[at] = cost - renewed[OVERRUN], nil end
  claim.seqs[at], claim.open = 0, claim.open - 1
  t.running, t.fillUntil, tier.pending = t.running - 1, 0, tier.pending - turn[ESTIMATE]
  if not turn[EXPRESS] then t.pending = t.pending - turn[ESTIMATE] end
  charge(t, turn, cost)
end

local function lastOf(claim, at) return at + (claim.sizes[at] or 1) - 1 end

-- handBack undoes a lease that was never started.
local function handBack(t, claim, turn, at)
  for i = at, lastOf(claim, at) do
    local m = readMessage(t, claim.seqs[i])
    refund(t, m)
    rejoin(t, m)
  end
  finish(t, claim, turn, at, 0)
end
