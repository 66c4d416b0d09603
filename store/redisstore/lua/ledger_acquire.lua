-- Returns a store.Standing for each key. Sent again, it finds the hold its own.
local STALE, TOO_OLD, BUSY, BEHIND, FRESH = 0, 1, 2, 3, 4

local standings, busy = {}, false
for i, e in ipairs(entries) do
  if stamp <= e.written then
    standings[i] = STALE
  elseif e.mine then
    standings[i] = FRESH
  elseif now >= stamp_ms + keep then
    standings[i] = TOO_OLD
  elseif e.held then
    standings[i], busy = BUSY, true
  elseif stamp < e.begun then
    standings[i] = BEHIND
  else
    standings[i] = FRESH
  end
end
if busy then
  return standings
end
for i, e in ipairs(entries) do
  if standings[i] == FRESH then
    save(KEYS[i], 'holder', id, 'until', now + ttl, 'begun', stamp, 'before', e.mine and e.before or e.begun)
  end
end
return standings
