-- ARGV[2] is the request. ARGV[3] lists claims to abandon, and ARGV[4] each
-- tier's portion. The reply is a summary and then the leased records.
local FIRST_ESTIMATE = 100000
local TURN_TIME, TURN_LEASES = 250, 64 -- tiny messages start several to a turn

local id, wanted, slowLeft, batch, ttl, batchWait = unpackAt('<c12I4I4I4dd', ARGV[2])
local records, count = {''}, 0
local weights = {} -- of each tier's ready tenants, before any was served

local function summarize(claim)
  local next = budget <= 0 and now or min(meta.timerAt, meta.expiryAt)
  local parts = {pack('<ddH', now, next, #tiers)}
  for _, tier in ipairs(tiers) do
    parts[#parts + 1] = pack('<Hc0I4dBB', #tier.name, tier.name, tier.share, weights[tier] or tier.weight,
      min(tier.ready, 1), min(tier.express, 1))
  end
  for _, turn in ipairs(claim.turns) do
    parts[#parts + 1] = pack('<Hc0HI4BH', #turn[NAME], turn[NAME], turn[TIER], turn[ESTIMATE], turn[SLOW] and 1 or 0, turn[TO])
    local at = turn[FROM]
    while batch > 1 and at <= turn[TO] do
      at = lastOf(claim, at) + 1
      parts[#parts + 1] = pack('<H', at - 1)
    end
  end
  records[1] = table.concat(parts)
  return records
end

local claim = loadClaim(id)
if claim then -- a repeat, whose first reply was lost
  if claim.claimed + claim.ttl <= now then return summarize({turns = {}}) end
  for _, turn in ipairs(claim.turns) do
    for i = turn[FROM], turn[TO] do
      records[i + 1] = call('HGET', MESSAGES, pack('>I6c0', claim.seqs[i], turn[NAME]))
    end
  end
  return summarize(claim)
end
claim = {claimed = now, ttl = ttl, open = 0, turns = {}, seqs = {}, sizes = {}, keys = {}, renewed = {}}

-- takeLease adds one lease's messages to the claim, and says how many.
local function takeLease(t, ahead)
  local before = count
  repeat
    local seq, record, m = nextMessage(t, ahead)
    if not seq then break end
    local suspect = m and m.crashes >= SUSPECT_AFTER
    if suspect and count > before then
      refund(t, m)
      t.retryTurn = m.retry
      rejoin(t, m)
      break
    end
    count, budget = count + 1, budget - 1 - #record / 2048
    claim.seqs[count], records[count + 1] = seq, record
    if m and m.key ~= '' then claim.keys[count] = m.key end
    if suspect then wanted = 0 end
  until count - before == batch or suspect
  return count - before
end

-- takeTurn starts as many of the tenant's leases as one turn allows.
local function takeTurn(t, express)
  local tier, slow = t.tier, not express and not quick(t)
  local estimate = t.measured and t.estimate or FIRST_ESTIMATE
  local most = min(max(floor(TURN_TIME / estimate), 1), TURN_LEASES, wanted, slow and slowLeft or NEVER)
  if t.plan.maxInFlight > 0 then most = min(most, t.plan.maxInFlight - t.running) end
  local ahead = min(most * batch, t.tokens, TURN_LEASES) + 1 -- one more, for noteHead
  local from, leases = count + 1, 0
  while leases < most and wanted > 0 and budget > 0 and not (batch > 1 and waitsToFill(t, batch, batchWait)) do
    local size = takeLease(t, ahead)
    if size == 0 then break end
    if size > 1 then claim.sizes[count - size + 1] = size end
    if batch > 1 then noteHead(t) end
    leases, wanted, t.startedAt = leases + 1, wanted - 1, now
  end
  noteHead(t)
  if leases == 0 then return end
  claim.turns[#claim.turns + 1] = {t.name, tier.index, estimate, express, slow, from, count}
  claim.open, t.running, tier.pending = claim.open + leases, t.running + leases, tier.pending + leases * estimate
  if slow then slowLeft = slowLeft - leases end
  if express then return end
  t.pending, tier.clock = t.pending + leases * estimate, max(tier.clock, t.tag)
  local advance = max(tier.tag, 0) -- of the tiers' clock
  for _, each in ipairs(tiers) do each.tag = each.tag - advance end
end

-- pick returns the tenant that goes next, of all or of the express ones.
local function pick(express)
  local best, lowest = nil, NEVER
  for _, tier in ipairs(tiers) do
    local rank = tier.tag + tier.pending / tierShare(tier)
    if (express and tier.express or tier.ready) > 0 and rank < lowest then best, lowest = tier, rank end
  end
  if not best then return nil end
  local start = pack('>c1H', express and 'x' or 'r', best.index)
  local member = call('ZRANGEBYLEX', READY, '[' .. start, '+', 'LIMIT', '0', '1')[1]
  return loadTenant(sub(member, express and 10 or 22))
end

local function setPortions(list)
  local at = 1
  while at <= #list do
    local name, portion
    name, portion, at = unpackAt('<Hc0d', list, at)
    for _, tier in ipairs(tiers) do
      if tier.name == name then tier.tag, tier.portion = tier.tag * tier.portion / portion, portion end
    end
  end
end

setPortions(ARGV[4])
for at = 1, #ARGV[3], #id do abandon(sub(ARGV[3], at, at + #id - 1)) end
reap()
for _, t in ipairs(touched) do place(t) end
fireTimers()
for _, tier in ipairs(tiers) do weights[tier] = tier.weight end

while wanted > 0 and budget > 0 do
  local express = slowLeft <= 0
  local t = pick(express)
  if not t then break end
  takeTurn(t, express)
  if express then leaveExpress(t) end -- to the back
  place(t)
  budget = budget - TENANT_COST
end

if claim.open > 0 then
  claims[id], meta.expiryAt = claim, min(meta.expiryAt, now + ttl)
  call('ZADD', EXPIRY, now + ttl, id)
end
saveClaims()
save(false) -- the others know of the same timers, and our caller learns of the new ones
return summarize(claim)
