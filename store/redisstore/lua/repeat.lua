-- The client sends a script again when its reply is lost. A call that must not
-- be applied twice is numbered in ARGV[2], and each caller's last reply is kept.
local caller, callNumber = unpackAt('<Bc0d', ARGV[2])
local CALLER_TTL = 3600 * 1000000

local lastCall, lastReply = call('HGET', CALLS, caller), nil
if lastCall then
  local at
  lastCall, at, lastReply = unpackAt('<ddI4c0', lastCall)
else -- a new caller clears away a few that have long been silent
  lastCall = 0
  local others = call('HRANDFIELD', CALLS, '8', 'WITHVALUES')
  for i = 1, #others, 2 do
    if now - unpackAt('<d', others[i + 1], 9) > CALLER_TTL then call('HDEL', CALLS, others[i]) end
  end
end
if lastCall == callNumber then return lastReply end

local function reply(text)
  call('HSET', CALLS, caller, pack('<ddI4c0', callNumber, now, #text, text))
  return text
end
