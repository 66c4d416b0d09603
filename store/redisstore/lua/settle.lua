-- ARGV[3] lists leases: claim id, turn, `at`, time worked, and one of the kinds
-- below. The reply lists those that were lost.
local ALL_DONE, UNSTARTED, RESULTS, RENEW, RENEW_ALONE = 0, 1, 2, 3, 4
local DONE, RETRY_NEXT, POSTPONE, RELEASE, FAIL = 0, 1, 2, 3, 4
local MAX_ESTIMATE, QUICK_LIMIT = 1000000, 50000

local ended, endedCount = {}, 0

local function remove(t, claim, i)
  endedCount = endedCount + 1
  ended[endedCount] = pack('>I6c0', claim.seqs[i], t.name)
  local key = claim.keys[i]
  if key then free(t, key) end
end

local function fail(t, m, reason, text)
  local id, kind = pack('>I8I6H', now, nextSerial(), shard), unpackAt('<Hc0', m.record, m.kindAt)
  local head = pack('<Hc0Hc0', #t.name, t.name, #reason, reason)
  call('HSET', FINALS, id, head .. pack('<Hc0Hc0', #text, text, #t.plan.raw, t.plan.raw) .. m.record)
  call('ZADD', FAILED, '0', id .. head .. kind)
end

local function move(t, claim, i, outcome, wait, reason, text)
  if outcome == DONE then return remove(t, claim, i) end
  local m = readMessage(t, claim.seqs[i])
  if outcome == FAIL then
    fail(t, m, reason, text)
    return remove(t, claim, i)
  end
  if outcome ~= RELEASE then
    if outcome == RETRY_NEXT then m.attempt = m.attempt + 1 end
    if m.first == 0 then m.first = claim.claimed end
    m.retry, m.due, m.crashes = true, now + wait, 0
    writeMessage(t, m)
  end
  rejoin(t, m)
end

-- measure learns from a lease that has run to its end.
local function measure(t, worked)
  if not t.measured then t.estimate, t.measured = worked, true end
  t.estimate = min(floor((7 * t.estimate + worked) / 8), MAX_ESTIMATE)
  if t.workedAt < now then t.worked, t.workedAt = t.worked * math.exp((t.workedAt - now) / 60000000), now end
  t.worked = t.worked + worked
end

-- renew also charges what the lease has worked beyond its estimate.
local function renew(t, claim, turn, at, worked, alone)
  local renewed = claim.renewed[at] or {0, 0, false}
  local extra = max(worked - turn[ESTIMATE] - renewed[OVERRUN], 0)
  claim.renewed[at] = {now + claim.ttl, renewed[OVERRUN] + extra, renewed[ALONE] or alone}
  charge(t, turn, extra)
end

local list, pos, n, lost = ARGV[3], 1, 0, {}
while pos <= #list do
  local id, turn, at, worked, kind, results
  id, turn, at, worked, kind, pos = unpackAt('<c12HHdB', list, pos)
  if kind == RESULTS then results, pos = unpackAt('<I4c0', list, pos) end
  local claim = liveClaim(id, at)
  if claim then
    turn = claim.turns[turn]
    local t = loadTenant(turn[NAME])
    if worked > QUICK_LIMIT then t.slowUntil = now + REMEMBER end
    if kind >= RENEW then
      renew(t, claim, turn, at, worked, kind == RENEW_ALONE)
    elseif kind == UNSTARTED then
      handBack(t, claim, turn, at)
    else
      local from = 1
      for i = at, lastOf(claim, at) do
        if results then
          local outcome, wait, reason, text
          outcome, wait, reason, text, from = unpackAt('<BdHc0Hc0', results, from)
          move(t, claim, i, outcome, wait, reason, text)
        else
          remove(t, claim, i)
        end
      end
      finish(t, claim, turn, at, worked)
      measure(t, worked)
    end
  else
    lost[#lost + 1] = pack('<H', n)
  end
  n = n + 1
end
callMany('HDEL', MESSAGES, ended)
saveClaims()
save(true)
return reply(table.concat(lost))
