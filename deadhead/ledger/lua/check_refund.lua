-- Ends the script unless an admission may be refunded. release_charge.lua follows it, and makes the refund.
--
-- Two jobs that delete one object share a counter, so a refund too many would take away the other job's charge.
--
-- ARGV: the three of release_charge.lua, and then the id and the JSON of the admission's audit record.

local record_id, record_json = ARGV[4], ARGV[5]

-- After a failover, the new master may never have had the admission. It may even have given its id to another record.
local entry = redis.call('XRANGE', '$AUDIT', record_id, record_id)[1]
if not entry then return end
local _, stored_json = unpack(entry[2])
if stored_json ~= record_json then return end

-- A lost reply makes the client ask twice.
local is_first_refund = redis.call('SET', '$REFUNDED:' .. record_id, 1, 'NX', 'EX', 600)
if not is_first_refund then return end
