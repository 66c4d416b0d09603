-- ARGV[3] is '1' to redrive the final failures whose ids follow, or '0' to
-- discard them. The reply says how many there were.
local found = 0
for i = 4, #ARGV do
  local final = call('HGET', FINALS, ARGV[i])
  if final then
    local name, reason, _, plan, at = unpackAt('<Hc0Hc0Hc0Hc0', final)
    local m = decodeMessage(0, sub(final, at))
    local kind = unpackAt('<Hc0', m.record, m.kindAt)
    if ARGV[3] == '1' then
      local t = loadTenant(name, true)
      adopt(t, plan)
      m.accepted, m.due, m.first, m.attempt, m.crashes, m.retry = now, now, 0, 1, 0, true
      accept(t, m)
    end
    call('HDEL', FINALS, ARGV[i])
    call('ZREM', FAILED, ARGV[i] .. pack('<Hc0Hc0', #name, name, #reason, reason) .. kind)
    found = found + 1
  end
end
save(true)
return reply(pack('<H', found))
