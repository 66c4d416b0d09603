-- ARGV[3] lists runs of messages: name, plan, and each message's flags. The
-- messages' contents follow. The reply lists those refused for a full backlog.

-- A caller's enqueues never overlap, so this is a straggler that it gave up on.
-- Applying it now could put old messages behind newer ones.
if callNumber < lastCall then return redis.error_reply('ERR fairlane: a later enqueue came first') end

local runs, at, n = ARGV[3], 1, 0
local writes, written, refused = {}, 0, {}
local heads = {}
for flags = 0, KEYED + LATEST_WINS do heads[flags] = pack('<Bd', flags, now) end

while at <= #runs do
  local name, plan, flagList
  name, plan, flagList, at = unpackAt('<Hc0Hc0Hc0', runs, at)
  local t = loadTenant(name, true)
  -- More messages change nothing for one that is ready and cannot be quiet.
  placed[t] = placed[t] ~= false and plan == t.plan.raw and t.readyPlace ~= '' and t.line > 1
  adopt(t, plan)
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
callMany('HSET', MESSAGES, writes)
save(true)
return reply(table.concat(refused))
