-- Where a tenant's messages wait. A new one joins the line, and its key is
-- looked at only when it reaches the head, so a backlog costs nothing for keys.
-- From there it may go aside, to one of three lanes:
--
--   'p' parked behind the message that holds its key
--   'f' in front: it holds its key, and is older than all in the line
--   'r' retrying: it holds its key, in the failure queue
--
-- A fourth, 'o', lists all that are aside by age, for the inspector.
local function prefix(t) return pack('>Hc0', #t.name, t.name) end
local function waiting(t) return t.line + t.front + t.parked + t.retrying end

-- firstAside returns what follows `start` in the first member that begins so.
-- No part that follows begins with the byte 255.
local function firstAside(start)
  local member = call('ZRANGEBYLEX', ASIDE, '[' .. start, '(' .. start .. '\255', 'LIMIT', '0', '1')[1]
  return member and sub(member, #start + 1)
end

local function parkedBehind(t, key) return prefix(t) .. pack('>c1Hc0', 'p', #key, key) end

local function asideMembers(t, m, lane)
  local order = lane == 'parked' and parkedBehind(t, m.key)
    or lane == 'retrying' and prefix(t) .. pack('>c1d', 'r', m.due)
    or prefix(t) .. 'f'
  return order .. pack('>I6', m.seq), prefix(t) .. pack('>c1dI6', 'o', m.accepted, m.seq)
end

local function putAside(t, m, lane)
  local member, age = asideMembers(t, m, lane)
  call('ZADD', ASIDE, '0', member, '0', age)
  t[lane], t.asideAt = t[lane] + 1, min(t.asideAt, m.accepted)
  if lane == 'retrying' then t.due = min(t.due, m.due) end
end

-- takeAside reports whether the message was in the lane, and takes it out.
local function takeAside(t, m, lane)
  local member, age = asideMembers(t, m, lane)
  if call('ZREM', ASIDE, member) == 0 then return false end
  call('ZREM', ASIDE, age)
  t[lane] = t[lane] - 1
  if m.accepted <= t.asideAt then
    local oldest = t.front + t.parked + t.retrying > 0 and firstAside(prefix(t) .. 'o')
    t.asideAt = oldest and unpackAt('>d', oldest) or NEVER
  end
  if lane == 'retrying' then
    t.due = t.retrying > 0 and unpackAt('>d', firstAside(prefix(t) .. 'r')) or NEVER
  end
  return true
end

local function ownLane(m) return m.retry and 'retrying' or 'front' end

-- putBack makes a message that holds its key wait.
local function putBack(t, m) putAside(t, m, ownLane(m)) end

-- peek returns the record at the head of the line, which must not be empty. It
-- reads up to `ahead` records at once, for the peeks that follow.
local fetchedFor, fetchedFrom, fetched = nil, 0, {}

local function peek(t, ahead)
  while true do
    local record
    if fetchedFor == t then record = fetched[t.head - fetchedFrom] end
    if record then return record end
    if record == false then -- superseded
      t.head = t.head + 1
    else
      local fields, name, before = {}, t.name, t.head - 1
      for i = 1, min(ahead, t.tail - before) do fields[i] = pack('>I6c0', before + i, name) end
      fetchedFor, fetchedFrom, fetched = t, before, call('HMGET', MESSAGES, unpack(fields))
    end
  end
end

-- noteHead must follow the taking of messages from the line.
local function noteHead(t)
  if t.line > 0 then
    t.headAt = unpackAt('<d', peek(t, 1), 2)
  else
    t.head, t.headAt = t.tail + 1, NEVER
  end
end

-- free passes a key to the next message that is parked behind it.
local function free(t, key)
  if key == '' then return end
  local parked = t.parked > 0 and firstAside(parkedBehind(t, key))
  if not parked then
    call('SREM', HELD, prefix(t) .. key)
    return
  end
  local m = readMessage(t, (unpackAt('>I6', parked)))
  takeAside(t, m, 'parked')
  putBack(t, m)
end

-- A redrive is old data, so it loses a tie.
local function supersedes(later, earlier)
  if later.stampHigh ~= earlier.stampHigh then return later.stampHigh > earlier.stampHigh end
  return later.stampLow > earlier.stampLow or later.stampLow == earlier.stampLow and not later.retry
end

local function latestSeq(t, key)
  local seq = call('HGET', LATEST, prefix(t) .. key)
  return seq and (unpackAt('>I6', seq))
end

local function markLatest(t, m) call('HSET', LATEST, prefix(t) .. m.key, pack('>I6', m.seq)) end

-- rejoin makes a leased message wait again, unless it gives way to a later one.
local function rejoin(t, m)
  local later = m.latest and latestSeq(t, m.key)
  if later then
    later = readMessage(t, later)
    t.tier.superseded = t.tier.superseded + 1
    if supersedes(later, m) then
      call('HDEL', MESSAGES, field(t, m.seq))
      free(t, m.key)
      return
    end
    call('HDEL', MESSAGES, field(t, later.seq))
    if later.seq < t.head then
      takeAside(t, later, 'parked')
    else
      t.line, fetchedFor = t.line - 1, nil
      noteHead(t)
    end
  end
  if m.latest then markLatest(t, m) end
  putBack(t, m)
end

local function refund(t, m)
  if m.retry then
    t.retryTokens = min(t.plan.retryBurst, t.retryTokens + 1)
  else
    t.tokens = min(t.plan.burst, t.tokens + 1)
  end
end
