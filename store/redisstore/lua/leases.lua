-- A claim holds the leases of one call, so that a lease costs no key of its own:
--
--   turns    {name, tier, estimate, express, slow, from, to, base}: the messages
--            at these indexes are one tenant's, and their sequences base + index
--   seqs     by index, the sequences that are not
--   keys     by index, the messages' keys
--   open     a '1' for each message whose lease has not ended, and else a '0'
--   sizes    for a lease of several messages, how many, by its first index `at`
--   renewed  by `at`, {expires, overrun, alone} of a lease that has been renewed
local NAME, TIER, ESTIMATE, EXPRESS, SLOW, FROM, TO, BASE = 1, 2, 3, 4, 5, 6, 7, 8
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
    if claim and string.find(claim.open, '1', 1, true) then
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

local function isOpen(claim, at) return byte(claim.open, at) == byte('1') end
local function lastOf(claim, at) return at + (claim.sizes[at] or 1) - 1 end
local function seqOf(claim, turn, i) return claim.seqs[i] or turn[BASE] + i end

-- charge adds worker time to the accounts that a turn is on.
local function charge(t, turn, cost)
  local tier = tiers[turn[TIER]]
  local share = tier.share * tier.portion
  tier.tag = min(tier.tag + cost / share, MAX_TIER_DEBT / share)
  if not turn[EXPRESS] then t.tag = t.tag + cost / t.plan.weight end
end

-- finish ends a lease, and replaces its estimate with what it cost. It ends
-- several in a row if they have one message each and were never renewed.
local function finish(t, claim, turn, at, leases, cost)
  local tier, renewed, estimate = tiers[turn[TIER]], claim.renewed[at], leases * turn[ESTIMATE]
  if renewed then cost, claim.renewed[at] = cost - renewed[OVERRUN], nil end
  local last = lastOf(claim, at + leases - 1)
  claim.open = sub(claim.open, 1, at - 1) .. string.rep('0', last - at + 1) .. sub(claim.open, last + 1)
  t.running, t.fillUntil, tier.pending = t.running - leases, 0, tier.pending - estimate
  if not turn[EXPRESS] then t.pending = t.pending - estimate end
  charge(t, turn, cost)
end

-- handBack undoes a lease that was never started.
local function handBack(t, claim, turn, at)
  for i = at, lastOf(claim, at) do
    local m = readMessage(t, seqOf(claim, turn, i))
    refund(t, m)
    rejoin(t, m)
  end
  finish(t, claim, turn, at, 1, 0)
end
