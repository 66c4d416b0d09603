-- Taking a tenant's next message, for claim.lua. Each function returns its
-- sequence, its record, and the message decoded unless it is a plain one.

-- A script blocks Redis, so it stops when this is spent, and says to come back.
-- A unit is about what a plain message costs.
local budget = 2560
local TENANT_COST, ASIDE_COST = 12, 6

local function retryStartable(t) return t.due <= now and t.retryTokens >= TOKEN end

local function takeFrom(t, lane, letter)
  local rest = firstAside(prefix(t) .. letter)
  local m = readMessage(t, (unpackAt('>I6', rest, #rest - 5)))
  takeAside(t, m, lane)
  budget = budget - ASIDE_COST
  return m.seq, m.record, m
end

local function nextFirst(t, ahead)
  if t.tokens < TOKEN then return end
  if t.front > 0 then return takeFrom(t, 'front', 'f') end
  while t.line > 0 do
    local record = peek(t, ahead)
    local seq = t.head
    t.head, t.line = seq + 1, t.line - 1
    if byte(record) == 0 then return seq, record end
    local m = decodeMessage(seq, record)
    budget = budget - 1
    if m.key ~= '' and call('SADD', HELD, prefix(t) .. m.key) == 0 then
      putAside(t, m, 'parked')
    elseif m.retry then -- a redrive has had its turn in line, and now needs a retry token
      putBack(t, m)
    else
      return seq, record, m
    end
    budget = budget - ASIDE_COST - floor(#record / 2048)
    if budget <= 0 then return end
  end
end

-- Retries and first attempts take turns, so that neither starves.
local function nextMessage(t, ahead)
  local seq, record, m
  if not (t.retryTurn and retryStartable(t)) then seq, record, m = nextFirst(t, ahead) end
  if seq then
    t.tokens, t.retryTurn = t.tokens - 1, true
  elseif retryStartable(t) then
    seq, record, m = takeFrom(t, 'retrying', 'r')
    t.retryTokens, t.retryTurn = t.retryTokens - 1, false
  end
  if m and m.latest and latestSeq(t, m.key) == seq then call('HDEL', LATEST, prefix(t) .. m.key) end
  return seq, record, m
end

-- waitsToFill holds a tenant back while its batch is short of messages or tokens.
local function waitsToFill(t, batch, wait)
  if t.line == 0 or t.front > 0 or retryStartable(t) then return false end
  local plan = t.plan
  t.fillTo = min(batch, plan.burst)
  t.fillUntil = min(t.startedAt + wait, holdsAt(t, t.tokens, plan.rate, plan.burst, min(t.fillTo, t.line)))
  if t.line < t.fillTo then t.fillUntil = max(t.fillUntil, t.headAt + wait) end
  return t.fillUntil > now
end
