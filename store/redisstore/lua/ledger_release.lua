-- ARGV[5] has a store.Effect for each key, a byte each.
local WRITTEN, REJECTED = 1, 2

for i, e in ipairs(entries) do
  local effect = string.byte(ARGV[5], i)
  if effect == WRITTEN and stamp > e.written then
    save(KEYS[i], 'written', stamp)
  elseif effect == REJECTED and e.mine then
    save(KEYS[i], 'begun', e.before)
  end
  if e.mine then
    redis.call('HDEL', KEYS[i], 'holder', 'until', 'before')
  end
end
return 1
