-- Adding messages to a tenant's line, for enqueue.lua and redrive.lua.
local function append(t)
  if t.line == 0 then t.headAt = now end
  t.tail, t.line = t.tail + 1, t.line + 1
  if t.line == t.fillTo then t.fillUntil = 0 end
  return t.tail
end

local function full(t) return t.plan.maxBacklog > 0 and waiting(t) >= t.plan.maxBacklog end

-- merge lets the higher stamp of m and the waiting message of its key have that
-- one's place, and reports whether there was one. New data does not sit out the
-- old one's backoff. `barrier` is the last keyed message without latest wins:
-- replacing one that came before it might overtake it.
local function merge(t, m)
  local seq = m.latest and latestSeq(t, m.key)
  if not seq or seq <= t.barrier then return false end
  local old = readMessage(t, seq)
  t.tier.superseded = t.tier.superseded + 1
  if supersedes(m, old) then
    m.seq, m.accepted = seq, old.accepted
    writeMessage(t, m)
    if seq < t.head and takeAside(t, old, ownLane(old)) then putBack(t, m) end
  end
  return true
end

-- accept adds a new or redriven message, unless a new one overflows the backlog.
local function accept(t, m)
  if merge(t, m) then return true end
  if not m.retry and full(t) then return false end
  m.seq = append(t)
  writeMessage(t, m)
  if m.latest then
    markLatest(t, m)
  elseif m.key ~= '' then
    t.barrier = m.seq
  end
  return true
end
