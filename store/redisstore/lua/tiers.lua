-- The reply is the time, and each tier's name and count of superseded messages.
local parts = {pack('<d', now)}
for _, tier in ipairs(tiers) do parts[#parts + 1] = pack('<Hc0d', #tier.name, tier.name, tier.superseded) end
return table.concat(parts)
