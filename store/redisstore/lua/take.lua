-- Taking a tenant's next message, for claim.lua.

-- A script blocks Redis, so it stops when this is spent, and says to come back.
-- A unit is about what a plain message costs.
local budget = 2560
local TENANT_COST, ASIDE_COST = 12, 6

-- Parking starts nothing and is charged to nobody, so a long run of one key
-- would keep its tenant first and use up every script. Past an allowance, the
-- tenant is `stuck`, and the rest of the claim passes it by.
local parksLeft, PARKS_EACH, stuck = 64, 4, nil

local function retryStartable(t) return t.due <= now and t.retryTokens >= TOKEN end

local function takeFrom(t, lane, letter)
  local rest = firstAside(prefix(t) .. letter)
  local m = readMessage(t, (unpackAt('>I6', rest, #rest - 5)))
  takeAside(t, m, lane)
  budget = budget - ASIDE_COST
  return m
end

-- nextFirst parks the messages whose keys are held, or else stops at one.
local function nextFirst(t, mayPark)
  if t.tokens < TOKEN then return nil end
  if t.front > 0 then return takeFrom(t, 'front', 'f') end
  local parks = 0
  while t.line > 0 do
    local record = peek(t, 16)
    local m = decodeMessage(t.head, record)
    local held = m.key ~= '' and call('SADD', HELD, prefix(t) .. m.key) == 0
    if held and not mayPark then return nil end
    t.head, t.line, budget = t.head + 1, t.line - 1, budget - 2 - #record / 2048
    if held then
      putAside(t, m, 'parked')
    elseif m.retry then -- a redrive has had its turn in line, and now needs a retry token
      putBack(t, m)
    else
      return m
    end
    budget, parksLeft, parks = budget - ASIDE_COST, parksLeft - 1, parks + 1
    if budget <= 0 or parksLeft <= 0 and parks >= PARKS_EACH then
      stuck = t
      return nil
    end
  end
end

-- nextMessage takes a message and its token, if both are there. Retries and
-- first attempts take turns, so that neither starves.
local function nextMessage(t, mayPark)
  local m = not (t.retryTurn and retryStartable(t)) and nextFirst(t, mayPark)
  if m then
    t.tokens, t.retryTurn = t.tokens - 1, true
  elseif retryStartable(t) then
    m = takeFrom(t, 'retrying', 'r')
    t.retryTokens, t.retryTurn = t.retryTokens - 1, false
  else
    return nil
  end
  if m.latest and latestSeq(t, m.key) == m.seq then call('HDEL', LATEST, prefix(t) .. m.key) end
  return m
end

-- takePlain does what up to `most` calls of nextMessage would, at a fraction of
-- the cost, for as long as the line has messages with nothing special about
-- them. It puts their records and keys after index `count`, stops once they fill
-- `room`, and returns their number and bytes.
local function takePlain(t, most, room, records, keys, count)
  most = min(most, t.line, floor(t.tokens + 1e-9))
  if most < 1 or t.front > 0 or retryStartable(t) then return 0, 0 end
  peek(t, most + 1) -- one more, for noteHead
  local list, offset, n, bytes, held = fetched, t.head - fetchedFrom, 0, 0, nil
  while n < most and bytes < room do
    local record = list[offset + n]
    local flags = record and byte(record)
    if flags == KEYED then
      held = held or prefix(t)
      local key = unpackAt('<Hc0', record, 10)
      if call('SADD', HELD, held .. key) == 0 then break end
      keys[count + n + 1] = key
    elseif flags ~= 0 then
      break
    end
    n, bytes = n + 1, bytes + #record
    records[count + n + 1] = record
  end
  t.head, t.line, t.tokens, t.retryTurn = t.head + n, t.line - n, t.tokens - n, t.retryTurn or n > 0
  budget = budget - (held and 2 or 1) * n - bytes / 2048
  return n, bytes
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
