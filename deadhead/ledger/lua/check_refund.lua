-- Ends the script unless an admission may be refunded. release_charge.lua follows it.
--
-- Two jobs can share a counter. So an admission is taken back once, though a lost reply makes the client ask twice, and
-- only from a Redis that has it, which a new master may not.
--
-- ARGV: as for release_charge.lua, and then the id and the JSON of the admission's audit record.

local entry = redis.call('XRANGE', '$AUDIT', ARGV[4], ARGV[4])[1]
if not entry or entry[2][2] ~= ARGV[5] then return end
if not redis.call('SET', '$REFUNDED:' .. ARGV[4], 1, 'NX', 'EX', 600) then return end
