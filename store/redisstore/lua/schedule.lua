-- Who is ready, and in what order. docs/architecture.md explains the rules and
-- constants, which the in-memory store shares.
local MAX_TIER_DEBT = 30 * 1000000
local REMEMBER = 60 * 1000000 -- slowness, and an idle tenant's tag
local TOKEN = 1 - 1e-9        -- forgives the rounding in a token that has just been earned

local function quick(t) return t.estimate > 0 and now >= t.slowUntil end
local function capped(t) return t.plan.maxInFlight > 0 and t.running >= t.plan.maxInFlight end
local function tierShare(tier) return tier.share * tier.portion end

-- holdsAt is when a tenant's bucket holds n tokens: 0 if it does already.
local function holdsAt(t, tokens, rate, burst, n)
  if tokens + 1e-9 >= n then return 0 end
  if n > burst then return NEVER end
  local wait = math.ceil((n - tokens) / rate * 1000000)
  return wait < 2 ^ 52 and t.refilledAt + wait or NEVER
end

local function readyAt(t)
  local plan, at = t.plan, NEVER
  if plan == NO_PLAN or t.paused or capped(t) then return at end
  if t.line + t.front > 0 then at = holdsAt(t, t.tokens, plan.rate, plan.burst, 1) end
  if t.retrying > 0 then
    at = min(at, max(t.due, holdsAt(t, t.retryTokens, plan.retryRate, plan.retryBurst, 1)))
  end
  return max(at, t.fillUntil)
end

-- forgetAt is when an idle tenant is no different from a new one. Whole seconds
-- let many go in one call.
local function forgetAt(t)
  local plan = t.plan
  local at = max(t.workedAt + REMEMBER, holdsAt(t, t.tokens, plan.rate, plan.burst, plan.burst),
    holdsAt(t, t.retryTokens, plan.retryRate, plan.retryBurst, plan.retryBurst))
  return (floor(at / 1000000) + 1) * 1000000
end

-- A timer is never put back or cleared: one that fires early only has its tenant
-- placed again, which is cheaper than moving it for every message.
local function setTimer(t, at)
  if at >= t.timer then return end
  t.timer = at
  call('ZADD', TIMERS, string.format('%d', at), t.name) -- Redis is slow to print a double
  if at < meta.timerAt then meta.timerAt, news = at, true end
end

local function leaveExpress(t)
  if t.expressPlace == '' then return end
  call('ZREM', READY, t.expressPlace .. t.name)
  t.expressPlace, t.tier.express = '', t.tier.express - 1
end

local function leaveReady(t)
  if t.readyPlace == '' then return end
  leaveExpress(t)
  call('ZREM', READY, t.readyPlace .. t.name)
  t.readyPlace, t.tier.ready, t.tier.weight = '', t.tier.ready - 1, t.tier.weight - t.plan.weight
end

-- Estimates for running work stay out of the tags, in `pending`, and so out of
-- the clocks. Whoever becomes ready gets no credit for the time it was not.
local function placeReady(t)
  local tier, pending = t.tier, t.pending / t.plan.weight
  if t.readyPlace == '' then
    if tier.ready == 0 then tier.tag, news = max(tier.tag, -tier.pending / tierShare(tier)), true end
    t.tag = max(t.tag, tier.clock - pending)
    tier.ready, tier.weight = tier.ready + 1, tier.weight + t.plan.weight
  end
  local rank = t.tag + pending
  local eras = floor(rank / ERA)
  rank = pack('>c1HI4d', 'r', tier.index, tier.era + eras, rank - eras * ERA)
  if sub(t.readyPlace, 1, #rank) ~= rank then
    if t.readyPlace ~= '' then call('ZREM', READY, t.readyPlace .. t.name) end
    t.readyPlace = rank .. pack('>I6', nextSerial())
    call('ZADD', READY, '0', t.readyPlace .. t.name)
  end
  if not (quick(t) or t.running == 0 and waiting(t) == 1) then
    leaveExpress(t)
  elseif t.expressPlace == '' then
    news = news or tier.express == 0
    t.expressPlace, tier.express = pack('>c1HI6', 'x', tier.index, nextSerial()), tier.express + 1
    call('ZADD', READY, '0', t.expressPlace .. t.name)
  end
end

-- place files a tenant that has changed: as ready, under a timer, or nowhere
-- until something else changes. It returns false for one that is to be forgotten.
local function place(t)
  local at = readyAt(t)
  if at <= now then
    placeReady(t)
    return true
  end
  leaveReady(t)
  if waiting(t) + t.running == 0 and not t.paused then at = forgetAt(t) end
  if at > now then setTimer(t, at) end
  return at > now
end

local function older(this, than)
  for i, part in ipairs(this.version) do
    if part ~= than.version[i] then return part < than.version[i] end
  end
  return false
end

-- adopt gives a tenant a plan unless its own is as new.
local function adopt(t, raw)
  local plan = decodePlan(raw)
  if plan == t.plan or not older(t.plan, plan) then return end
  local tier = tierNamed(plan.tier)
  if older(tier, plan) then -- a plan can be new to its tenant, yet old
    tier.share, tier.version = plan.share, plan.version
  end
  if tier ~= t.tier then
    leaveReady(t)
    t.tier, t.tag = tier, tier.clock -- tags of different tiers do not compare
  elseif t.readyPlace ~= '' then
    tier.weight = tier.weight + plan.weight - t.plan.weight
  end
  t.plan, t.fillUntil = plan, 0
  t.tokens = plan.rate == NEVER and NEVER or min(t.tokens, plan.burst)
  t.retryTokens = plan.retryRate == NEVER and NEVER or min(t.retryTokens, plan.retryBurst)
end

-- The tenants that need no placing again.
local placed = {}

-- save places and writes every tenant that was loaded. With `wake` it tells
-- idle dispatchers of any news; their slow poll covers for a lost message.
local function save(wake)
  local states, forgotten, listed, unlisted = {}, {}, {}, {}
  for _, t in ipairs(touched) do
    if placed[t] or place(t) then
      local n = #states
      states[n + 1], states[n + 2] = t.name, encodeTenant(t)
    else
      forgotten[#forgotten + 1] = t.name
    end
    local planPlace = waiting(t) + t.running > 0 and t.plan.place
    if planPlace ~= t.planPlace then
      if t.planPlace then unlisted[#unlisted + 1] = t.planPlace .. t.name end
      if planPlace then listed[#listed + 1], listed[#listed + 2] = '0', planPlace .. t.name end
    end
  end
  callMany('HSET', TENANTS, states)
  callMany('HDEL', TENANTS, forgotten)
  callMany('ZREM', TIMERS, forgotten)
  callMany('ZREM', PLANS, unlisted)
  callMany('ZADD', PLANS, listed)
  if changed or #touched > 0 then call('SET', META, cmsgpack.pack(meta)) end
  if wake and news then redis.pcall('PUBLISH', channel, shard) end -- an ACL may forbid it
end
