-- What claim.lua does before it chooses: take back leases, and look at timers.

-- eachLease calls fn for the leases of a claim that have not ended.
local function eachLease(claim, fn)
  for _, turn in ipairs(claim.turns) do
    local at = turn[FROM]
    while at <= turn[TO] do
      if isOpen(claim, at) then fn(turn, at) end
      at = lastOf(claim, at) + 1
    end
  end
end

local function crash(claim, turn, at)
  local t, renewed = loadTenant(turn[NAME]), claim.renewed[at] or {0, 0, false}
  for i = at, lastOf(claim, at) do
    local m = readMessage(t, seqOf(claim, turn, i))
    if m.crashes < SUSPECT_AFTER or renewed[ALONE] then
      m.crashes = m.crashes + 1
      writeMessage(t, m)
    end
    rejoin(t, m)
    budget = budget - 2 * ASIDE_COST - floor(#m.record / 1024)
  end
  finish(t, claim, turn, at, 1, turn[ESTIMATE] + renewed[OVERRUN])
end

local function earliest(key)
  local first = call('ZRANGE', key, '0', '0', 'WITHSCORES')
  return first[1], first[2] and tonumber(first[2]) or NEVER
end

-- Each of the two leaves part of the budget, so that work goes on meanwhile.
local function reap()
  while meta.expiryAt <= now and budget > 1536 do
    local id
    id, meta.expiryAt = earliest(EXPIRY)
    changed = true
    if meta.expiryAt > now then return end
    local claim, soonest = loadClaim(id), NEVER
    eachLease(claim, function(turn, at)
      if expiresAt(claim, at) <= now and budget > 1536 then
        crash(claim, turn, at)
      else
        soonest = min(soonest, expiresAt(claim, at))
      end
    end)
    budget = budget - TENANT_COST
    call('ZADD', EXPIRY, soonest, id) -- saveClaims removes it if it is empty
  end
end

local function fireTimers()
  if meta.timerAt > now or budget <= 512 then return end
  local due = call('ZRANGEBYSCORE', TIMERS, '-inf', now, 'LIMIT', '0', math.ceil((budget - 512) / TENANT_COST))
  callMany('ZREM', TIMERS, due)
  for _, name in ipairs(due) do
    local t = loadTenant(name)
    t.timer = NEVER
    placed[t] = place(t)
    budget = budget - TENANT_COST
  end
  changed, meta.timerAt = true, select(2, earliest(TIMERS))
end

-- abandon hands back a claim whose reply never reached its dispatcher.
local function abandon(id)
  local claim = loadClaim(id)
  if claim then
    eachLease(claim, function(turn, at) handBack(loadTenant(turn[NAME]), claim, turn, at) end)
  end
end
