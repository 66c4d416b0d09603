-- The layout of one shard, version 1. Every script of the queue begins with this
-- file. The keys are a fixed set, as a script must declare them before it knows
-- whose turn it is. Times are microseconds on Redis's clock.
--
-- In the sorted sets marked "by bytes" every score is 0, and members sort by
-- their big-endian parts. A "name" is a tenant's id, and a "prefix" the same
-- after its length, so that any bytes are safe.
local META     = KEYS[1]  -- string: the version, the tiers and a few counters, in MessagePack
local TENANTS  = KEYS[2]  -- hash: name -> its state, in TENANT_FORMAT
local MESSAGES = KEYS[3]  -- hash: sequence, name -> a record; kept until the message ends
local READY    = KEYS[4]  -- by bytes: 'r', tier, rank, serial, name; 'x' (express), tier, serial, name
local TIMERS   = KEYS[5]  -- sorted set: name, by when to look at it again
local ASIDE    = KEYS[6]  -- by bytes: prefix, lane, order, sequence: messages that have left the line
local HELD     = KEYS[7]  -- set: prefix, key: the keys that are held
local LATEST   = KEYS[8]  -- hash: prefix, key -> the sequence of the message that a later one may replace
local CLAIMS   = KEYS[9]  -- hash: claim id -> its leases, in MessagePack
local EXPIRY   = KEYS[10] -- sorted set: claim id, by the earliest that a lease of it may run out
local PLANS    = KEYS[11] -- by bytes: looked up, version, name: the tenants that have messages
local CALLS    = KEYS[12] -- hash: caller -> its last call's number, time and reply
local FINALS   = KEYS[13] -- hash: final id -> name, reason, error, plan, record
local FAILED   = KEYS[14] -- by bytes: final id, name, reason, kind

local VERSION = 1
local NEVER = math.huge
local ERA = 2 ^ 40 -- tags are rebased by this much, about 12 days, long before doubles blur

local call, pack, unpackAt = redis.call, struct.pack, struct.unpack
local byte, sub, min, max, floor = string.byte, string.sub, math.min, math.max, math.floor

-- ARGV[1] is the same for every call on a shard.
local shard, channel = unpackAt('<HHc0', ARGV[1])

local now = call('TIME')
now = now[1] * 1000000 + now[2]

-- No timer is due before timerAt, and no lease runs out before expiryAt.
local meta = call('GET', META)
meta = meta and cmsgpack.unpack(meta)
  or {version = VERSION, serial = 0, timerAt = NEVER, expiryAt = NEVER, tiers = {}}
if meta.version > VERSION then
  return redis.error_reply('FAIRLANEVERSION the layout has version ' .. meta.version)
end
local tiers = meta.tiers
local changed = false -- meta must be written
local news = false    -- idle dispatchers should be woken

for _, tier in ipairs(tiers) do
  local eras = floor(tier.clock / ERA) -- its tenants follow as they are loaded
  tier.era, tier.clock = tier.era + eras, tier.clock - eras * ERA
end

local function nextSerial()
  meta.serial = meta.serial + 1
  return meta.serial
end

-- A tier's tag is kept relative to the tiers' clock, which is therefore always
-- 0. Its clock is that of its tenants. ready and express count those tenants,
-- and weight sums the ready ones. portion is the part of its share that falls
-- to this shard. version is that of the plan that its share came from.
local function tierNamed(name)
  for _, tier in ipairs(tiers) do
    if tier.name == name then return tier end
  end
  tiers[#tiers + 1] = {
    index = #tiers + 1, name = name, share = 1, version = {0, 0, 0, 0}, portion = 1, tag = 0, pending = 0,
    era = 1, clock = 0, ready = 0, express = 0, weight = 0, superseded = 0,
  }
  return tiers[#tiers]
end

-- A plan is encoded by the client. Its first 17 bytes are its place in PLANS.
-- A tenant without one has NO_PLAN, which is older than any.
local NO_PLAN = {
  raw = '', place = '\1' .. string.rep('\0', 16), version = {0, 0, 0, 0}, weight = 1, maxInFlight = 0,
  maxBacklog = 0, rate = NEVER, burst = NEVER, retryRate = NEVER, retryBurst = NEVER,
}
local plans = {[''] = NO_PLAN}

local function decodePlan(raw)
  local plan = plans[raw]
  if not plan then
    local a, b, c, d, share, weight, maxInFlight, maxBacklog, rate, burst, retryRate, retryBurst, at =
      unpackAt('>I4I4I4I4<I4I4I4I4dddd', raw, 2)
    plan = {
      raw = raw, place = sub(raw, 1, 17), version = {a, b, c, d}, tier = sub(raw, at),
      share = share, weight = weight, maxInFlight = maxInFlight, maxBacklog = maxBacklog,
      rate = rate, burst = burst, retryRate = retryRate, retryBurst = retryBurst,
    }
    plans[raw] = plan
  end
  return plan
end

-- A record is flags, when it was accepted, a history if it has one, and the
-- content as the client encoded it: key, stamp, kind, and more that is opaque here.
local KEYED, LATEST_WINS, HISTORY, RETRY = 1, 2, 4, 8
local HISTORY_FORMAT = '<I4Bdd' -- attempt, crashes, due, first claimed (0 if never)

local function field(t, seq) return pack('>I6c0', seq, t.name) end

local function decodeMessage(seq, record)
  local flags, accepted, at = unpackAt('<Bd', record)
  local attempt, crashes, due, first = 1, 0, accepted, 0
  if bit.band(flags, HISTORY) > 0 then
    attempt, crashes, due, first, at = unpackAt(HISTORY_FORMAT, record, at)
  end
  local key, stampHigh, stampLow, kindAt = unpackAt('<Hc0>I4I4', record, at)
  return {
    seq = seq, record = record, contentAt = at, kindAt = kindAt, key = key, stampHigh = stampHigh,
    stampLow = stampLow, accepted = accepted, attempt = attempt, crashes = crashes, due = due, first = first,
    latest = bit.band(flags, LATEST_WINS) > 0, retry = bit.band(flags, RETRY) > 0,
  }
end

local function readMessage(t, seq)
  return decodeMessage(seq, call('HGET', MESSAGES, field(t, seq)))
end

local function writeMessage(t, m)
  local flags = (m.key ~= '' and KEYED or 0) + (m.latest and LATEST_WINS or 0)
  local history = ''
  if m.retry or m.crashes > 0 or m.due ~= m.accepted then
    flags = flags + HISTORY + (m.retry and RETRY or 0)
    history = pack(HISTORY_FORMAT, m.attempt, m.crashes, m.due, m.first)
  end
  call('HSET', MESSAGES, field(t, m.seq), pack('<Bd', flags, m.accepted) .. history .. sub(m.record, m.contentAt))
end

-- callMany passes a list of arguments in slices, since unpack fails near 8,000.
local function callMany(command, key, list)
  for i = 1, #list, 2000 do
    call(command, key, unpack(list, i, min(i + 1999, #list)))
  end
end

-- The line is the sequences from head to tail, of which `line` are still there.
-- front, parked and retrying count the lanes in ASIDE, and due is the earliest
-- retry. headAt and asideAt are when the oldest of each was accepted. estimate
-- is 0 until a lease has finished. The rest is explained where it is used.
-- enqueue.lua and inspect.go also know this format.
local TENANT_NUMBERS, TENANT_TEXTS = '<I4I6I6I4I4I4BHI4I4I4I4I6dddddddddddddd', 'Bc0Bc0Hc0'
local TENANT_FORMAT = TENANT_NUMBERS .. TENANT_TEXTS
local PAUSED, RETRY_TURN = 1, 2
local loaded, touched = {}, {}
local stored = {} -- states that have been read ahead; false if there is none

-- loadTenant returns a tenant's state, which save will write back. It returns
-- nil for one that is not there, unless asked to add it.
local function loadTenant(name, add)
  local t = loaded[name]
  if t then return t end
  local raw = stored[name]
  if raw == nil then raw = call('HGET', TENANTS, name) end
  if not raw then
    if not add then return nil end
    local tier = tierNamed('')
    raw = pack(TENANT_FORMAT, 0, 0, 0, 0, 0, 0, 0, tier.index, tier.era, 0, 0, 0, 1,
      0, 0, NEVER, NEVER, NEVER, NEVER, NEVER, 0, 0, 0, 0, 0, 0, NEVER, 0, '', 0, '', 0, '')
  end
  local line, tail, barrier, front, parked, retrying, flags, tier, era, running, estimate, fillTo, head,
    tag, pending, due, headAt, asideAt, tokens, retryTokens, refilledAt, slowUntil, worked, workedAt,
    startedAt, fillUntil, timer, readyPlace, expressPlace, plan = unpackAt(TENANT_FORMAT, raw)
  tier, plan = tiers[tier], decodePlan(plan)
  if now > refilledAt then -- a clock that steps back earns nothing twice
    local elapsed = (now - refilledAt) / 1000000
    if tokens < plan.burst then tokens = min(plan.burst, tokens + elapsed * plan.rate) end
    if retryTokens < plan.retryBurst then retryTokens = min(plan.retryBurst, retryTokens + elapsed * plan.retryRate) end
    refilledAt = now
  end
  t = { -- 32 fields: one more would double the table's size
    name = name, tier = tier, plan = plan, paused = flags % 2 == 1,
    retryTurn = flags >= RETRY_TURN, line = line, front = front, parked = parked, retrying = retrying,
    running = running, estimate = estimate, fillTo = fillTo, head = head, tail = tail, barrier = barrier,
    tag = tag + (era - tier.era) * ERA, pending = pending, due = due, headAt = headAt, asideAt = asideAt,
    tokens = tokens, retryTokens = retryTokens, refilledAt = refilledAt, slowUntil = slowUntil,
    worked = worked, workedAt = workedAt, startedAt = startedAt, fillUntil = fillUntil, timer = timer,
    readyPlace = readyPlace, expressPlace = expressPlace,
    planPlace = line + front + parked + retrying + running > 0 and plan.place,
  }
  loaded[name], touched[#touched + 1] = t, t
  return t
end

local function encodeTenant(t)
  local flags = (t.paused and PAUSED or 0) + (t.retryTurn and RETRY_TURN or 0)
  return pack(TENANT_FORMAT, t.line, t.tail, t.barrier, t.front, t.parked, t.retrying, flags, t.tier.index,
    t.tier.era, t.running, t.estimate, t.fillTo, t.head, t.tag, t.pending, t.due, t.headAt, t.asideAt, t.tokens,
    t.retryTokens, t.refilledAt, t.slowUntil, t.worked, t.workedAt, t.startedAt, t.fillUntil, t.timer,
    #t.readyPlace, t.readyPlace, #t.expressPlace, t.expressPlace, #t.plan.raw, t.plan.raw)
end
