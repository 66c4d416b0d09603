-- ARGV[3] lists leases: claim id, turn, `at`, time worked, one of the kinds
-- below, and how many leases in a row that stands for, each having worked so
-- long. More than one are all done, and of one message each. The reply lists
-- the leases that were lost.
local ALL_DONE, UNSTARTED, RESULTS, RENEW, RENEW_ALONE = 0, 1, 2, 3, 4
local DONE, RETRY_NEXT, POSTPONE, RELEASE, FAIL = 0, 1, 2, 3, 4
local MAX_ESTIMATE, QUICK_LIMIT = 1000000, 50000

local ended, endedCount = {}, 0

local function remove(t, claim, turn, from, to)
  local name, base, seqs, keys, n = t.name, turn[BASE], claim.seqs, claim.keys, endedCount - from + 1
  for i = from, to do
    ended[n + i] = pack('>I6c0', seqs[i] or base + i, name)
    if keys[i] then free(t, keys[i]) end
  end
  endedCount = n + to
end

local function fail(t, m, reason, text)
  local id, kind = pack('>I8I6H', now, nextSerial(), shard), unpackAt('<Hc0', m.record, m.kindAt)
  local head = pack('<Hc0Hc0', #t.name, t.name, #reason, reason)
  call('HSET', FINALS, id, head .. pack('<Hc0Hc0', #text, text, #t.plan.raw, t.plan.raw) .. m.record)
  call('ZADD', FAILED, '0', id .. head .. kind)
end

local function move(t, claim, turn, i, outcome, wait, reason, text)
  if outcome == DONE then return remove(t, claim, turn, i, i) end
  local m = readMessage(t, seqOf(claim, turn, i))
  if outcome == FAIL then
    fail(t, m, reason, text)
    return remove(t, claim, turn, i, i)
  end
  if outcome ~= RELEASE then
    if outcome == RETRY_NEXT then m.attempt = m.attempt + 1 end
    if m.first == 0 then m.first = claim.claimed end
    m.retry, m.due, m.crashes = true, now + wait, 0
    writeMessage(t, m)
  end
  rejoin(t, m)
end

-- measure learns from leases that have run to their end.
local function measure(t, leases, worked)
  if t.estimate == 0 then t.estimate = worked end
  t.estimate = min(floor(worked + (t.estimate - worked) * (7 / 8) ^ leases), MAX_ESTIMATE)
  if t.workedAt < now then t.worked, t.workedAt = t.worked * math.exp((t.workedAt - now) / 60000000), now end
  t.worked = t.worked + leases * worked
end

-- renew also charges what the lease has worked beyond its estimate.
local function renew(t, claim, turn, at, worked, alone)
  local renewed = claim.renewed[at] or {0, 0, false}
  local extra = max(worked - turn[ESTIMATE] - renewed[OVERRUN], 0)
  claim.renewed[at] = {now + claim.ttl, renewed[OVERRUN] + extra, renewed[ALONE] or alone}
  charge(t, turn, extra)
end

local function update(claim, turn, at, leases, worked, kind, results)
  local t = loadTenant(turn[NAME])
  if worked > QUICK_LIMIT then t.slowUntil = now + REMEMBER end
  if kind >= RENEW then return renew(t, claim, turn, at, worked, kind == RENEW_ALONE) end
  if kind == UNSTARTED then return handBack(t, claim, turn, at) end
  if kind == ALL_DONE then
    remove(t, claim, turn, at, lastOf(claim, at + leases - 1))
  else
    local pos = 1
    for i = at, lastOf(claim, at) do
      local outcome, wait, reason, text
      outcome, wait, reason, text, pos = unpackAt('<BdHc0Hc0', results, pos)
      move(t, claim, turn, i, outcome, wait, reason, text)
    end
  end
  finish(t, claim, turn, at, leases, leases * worked)
  measure(t, leases, worked)
end

-- untouched reports whether leases in a row are all as they were claimed.
local function untouched(claim, at, leases)
  return next(claim.renewed) == nil and expiresAt(claim, at) > now
    and sub(claim.open, at, at + leases - 1) == string.rep('1', leases)
end

local list, pos, n, lost = ARGV[3], 1, 0, {}
while pos <= #list do
  local id, turn, first, worked, kind, leases, results
  id, turn, first, worked, kind, leases, pos = unpackAt('<c12HHdBH', list, pos)
  if kind == RESULTS then results, pos = unpackAt('<I4c0', list, pos) end
  local claim = loadClaim(id)
  if leases > 1 and claim and untouched(claim, first, leases) then
    update(claim, claim.turns[turn], first, leases, worked, kind)
  else
    for at = first, first + leases - 1 do
      if claim and isOpen(claim, at) and expiresAt(claim, at) > now then
        update(claim, claim.turns[turn], at, 1, worked, kind, results)
      else
        lost[#lost + 1] = pack('<H', n + at - first)
      end
    end
  end
  n = n + leases
end
callMany('HDEL', MESSAGES, ended)
saveClaims()
save(true)
return reply(table.concat(lost))
