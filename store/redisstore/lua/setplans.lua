-- ARGV[2] lists names and plans.
local list, at = ARGV[2], 1
while at <= #list do
  local name, plan
  name, plan, at = unpackAt('<Hc0Hc0', list, at)
  local t = loadTenant(name)
  if t then adopt(t, plan) end
end
save(true)
return ''
