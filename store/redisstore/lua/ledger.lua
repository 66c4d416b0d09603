-- Shared by the ledger's scripts. Each resource is one hash, which expires once
-- no write that it could refuse is young enough to be admitted:
--
--   <prefix>:ledger:{<tenant, escaped as in a URL's query>}:<resource>
--     v        the layout's version
--     written  the stamp of the latest write that succeeded
--     begun    the stamp of the latest that was begun and not rejected
--     holder   the id of the hold, if there is one, and with it
--     until    its end, in milliseconds by Redis's clock, and
--     before   what begun was when it came
--
-- A stamp does not fit a Lua number, so it stays a string of 19 digits, which
-- compares as the number would.
--
-- KEYS are the resources. A script that fails is not rolled back, so all are
-- read and checked before any is written.
local VERSION, NONE = 1, '0000000000000000000'

local id, stamp, ttl, keep = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stamp_ms = tonumber(string.sub(stamp, 1, 13))

local entries = {}
for i, key in ipairs(KEYS) do
  local f = redis.call('HMGET', key, 'v', 'written', 'begun', 'holder', 'until', 'before')
  if f[1] and tonumber(f[1]) ~= VERSION then
    return redis.error_reply('LEDGERVERSION ' .. f[1])
  end
  entries[i] = {
    written = f[2] or NONE, begun = f[3] or NONE, mine = f[4] == id,
    held = f[4] and now < tonumber(f[5]), before = f[6],
  }
end

local function save(key, ...)
  redis.call('HSET', key, 'v', VERSION, ...)
  local forget = math.max(now + ttl, now + keep, stamp_ms + keep) + 1
  if redis.call('PEXPIRETIME', key) < forget then
    redis.call('PEXPIREAT', key, forget)
  end
end
