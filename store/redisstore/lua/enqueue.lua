-- ARGV[3] lists runs of messages: name, plan, and each message's flags. The
-- messages' contents follow. The reply lists those refused for a full backlog.

-- A caller's enqueues never overlap, so this is a straggler that it gave up on.
-- Applying it now could put old messages behind newer ones.
if callNumber < lastCall then return redis.error_reply('ERR fairlane: a later enqueue came first') end

-- plain[name] is the plan of all the tenant's runs, or false if they differ or
-- one of their messages has latest wins.
local runs, at, nameOf, planOf, flagsOf, names, plain = ARGV[3], 1, {}, {}, {}, {}, {}
while at <= #runs do
  local run, name, plan, flagList = #nameOf + 1
  name, plan, flagList, at = unpackAt('<Hc0Hc0Hc0', runs, at)
  nameOf[run], planOf[run], flagsOf[run] = name, plan, flagList
  if plain[name] == nil then names[#names + 1], plain[name] = name, plan end
  if plain[name] ~= plan or string.find(flagList, '\3', 1, true) then plain[name] = false end
end

-- Plain messages change only the line of a tenant that is ready and cannot be
-- quiet. For such a one only the start of its state is decoded, and written back.
local lines, TEXTS_AT = {}, struct.size(TENANT_NUMBERS) + 1
for i, state in ipairs(call('HMGET', TENANTS, unpack(names))) do
  local name = names[i]
  stored[name] = state
  if state and plain[name] then
    local line, tail, barrier, front, parked, retrying = unpackAt('<I4I6I6I4I4I4', state)
    local readyPlace, _, plan = unpackAt('<Bc0Bc0Hc0', state, TEXTS_AT)
    if line > 1 and readyPlace ~= '' and plan == plain[name] then
      lines[name] = {
        name = name, plan = decodePlan(plan), line = line, tail = tail, barrier = barrier,
        front = front, parked = parked, retrying = retrying,
      }
    end
  end
end

local n, writes, written, refused = 0, {}, 0, {}
local heads = {}
for flags = 0, KEYED + LATEST_WINS do heads[flags] = pack('<Bd', flags, now) end

for run, name in ipairs(nameOf) do
  local t, flagList = lines[name], flagsOf[run]
  if not t then
    t = loadTenant(name, true)
    adopt(t, planOf[run])
  end
  for i = 1, #flagList do
    local flags = byte(flagList, i)
    local record, accepted = heads[flags] .. ARGV[4 + n], false
    if flags >= LATEST_WINS then
      accepted = accept(t, decodeMessage(0, record))
    elseif not full(t) then -- the usual case, which needs no decoding
      local seq = append(t)
      if flags == KEYED then t.barrier = seq end
      writes[written + 1], writes[written + 2] = field(t, seq), record
      written, accepted = written + 2, true
    end
    if not accepted then refused[#refused + 1] = pack('<H', n) end
    n = n + 1
  end
end

local states = {}
for name, t in pairs(lines) do
  states[#states + 1], states[#states + 2] = name, pack('<I4I6I6', t.line, t.tail, t.barrier) .. sub(stored[name], 17)
end
callMany('HSET', TENANTS, states)
callMany('HSET', MESSAGES, writes)
save(true)
return reply(table.concat(refused))
