-- ARGV[2] is the request. ARGV[3] lists claims to abandon, and ARGV[4] each
-- tier's portion. The reply is a summary and then the leased records.
local FIRST_ESTIMATE = 100000
local TURN_TIME, TURN_LEASES, TURN_PARTS = 250, 64, 32 -- tiny messages start several to a turn

local id, wanted, slowLeft, batch, ttl, batchWait = unpackAt('<c12I4I4I4dd', ARGV[2])
local BATCH_BYTES = 4 * 2 ^ 20
local READ_AHEAD = batch > 1 and 16 or TURN_LEASES -- the messages of a batch may well be large
local firstTurn = slowLeft / TURN_PARTS -- of a tenant that has no estimate
local records, count = {''}, 0
local weights = {} -- of each tier's ready tenants, before any was served

local function summarize(claim)
  local next = (budget <= 0 or stuck) and now or min(meta.timerAt, meta.expiryAt)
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
      records[i + 1] = call('HGET', MESSAGES, pack('>I6c0', seqOf(claim, turn, i), turn[NAME]))
    end
  end
  return summarize(claim)
end
claim = {claimed = now, ttl = ttl, turns = {}, seqs = {}, sizes = {}, keys = {}, renewed = {}}

-- note adds to a turn the n messages that are now in `records`, from seq on.
local function note(turn, seq, n)
  if count < turn[FROM] then turn[BASE] = seq - count - 1 end
  if turn[BASE] ~= seq - count - 1 then
    for i = 1, n do claim.seqs[count + i] = seq + i - 1 end
  end
  count = count + n
end

-- takeMessages adds up to `most` messages to a turn, and says how many. Unless
-- it fills a batch, it parks only to find the turn's first message: the keys
-- that hold up later ones may well be free by the next turn.
local function takeMessages(t, turn, most)
  local before, room = count, BATCH_BYTES
  while count - before < most and room > 0 do
    local n, bytes = takePlain(t, min(most - count + before, READ_AHEAD), room, records, claim.keys, count)
    if n > 0 then
      note(turn, t.head - n, n)
      room = room - bytes
    else
      local m = nextMessage(t, batch > 1 or count < turn[FROM])
      if not m then break end
      local suspect = m.crashes >= SUSPECT_AFTER
      if suspect and batch > 1 and count > before then
        refund(t, m)
        t.retryTurn = m.retry
        rejoin(t, m)
        break
      end
      records[count + 2], claim.keys[count + 1] = m.record, m.key ~= '' and m.key or nil
      note(turn, m.seq, 1)
      room = room - #m.record
      if suspect then
        wanted = 0
        break
      end
    end
  end
  noteHead(t)
  return count - before
end

-- takeBatches adds up to `most` leases to a turn, and says how many.
local function takeBatches(t, turn, most)
  local leases = 0
  while leases < most and wanted > 0 and budget > 0 and stuck ~= t and not waitsToFill(t, batch, batchWait) do
    local size = takeMessages(t, turn, batch)
    if size == 0 then break end
    if size > 1 then claim.sizes[count - size + 1] = size end
    leases, t.startedAt = leases + 1, now
  end
  return leases
end

-- takeTurn starts as many of the tenant's leases as one turn allows.
local function takeTurn(t, express)
  local tier, slow = t.tier, not express and not quick(t)
  local estimate, most = t.estimate, TURN_TIME / t.estimate
  if estimate == 0 then estimate, most = FIRST_ESTIMATE, firstTurn end
  most = min(max(floor(most), 1), TURN_LEASES, wanted, slow and slowLeft or NEVER)
  if t.plan.maxInFlight > 0 then most = min(most, t.plan.maxInFlight - t.running) end
  local turn = {t.name, tier.index, estimate, express, slow, count + 1, 0, 0}
  local leases = (batch > 1 and takeBatches or takeMessages)(t, turn, most)
  if leases == 0 then return end
  turn[TO], claim.turns[#claim.turns + 1] = count, turn
  wanted, t.startedAt = wanted - leases, now
  t.running, tier.pending = t.running + leases, tier.pending + leases * estimate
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
  if stuck == t then
    leaveReady(t)
    placed[t] = nil -- until save
  else
    placed[t] = place(t)
  end
  budget = budget - TENANT_COST
end

if count > 0 then
  claim.open = string.rep('1', count)
  claims[id], meta.expiryAt = claim, min(meta.expiryAt, now + ttl)
  call('ZADD', EXPIRY, now + ttl, id)
end
saveClaims()
save(false) -- the others know of the same timers, and our caller learns of the new ones
return summarize(claim)
