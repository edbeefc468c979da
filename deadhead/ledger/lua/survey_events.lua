-- Sorts a stretch of the stream by action and cluster, and takes nothing. Returns the last id and each lane's ids.
-- What cannot be read here is in the lane `?`.
--
-- ARGV: the id after which to begin, and the most entries to read.

local lanes, found, last = {}, {}, ARGV[1]
for _, entry in ipairs(redis.call('XRANGE', '$EVENTS', '(' .. last, '+', 'COUNT', ARGV[2])) do
  local fields, lane = entry[2], '?'
  last = entry[1]
  for at = 1, #fields, 2 do
    if fields[at] == 'json' then
      local read, event = pcall(cjson.decode, fields[at + 1])
      if read and type(event) == 'table' and type(event.action) == 'string' then
        lane = string.sub(event.action .. ' ' .. tostring(event.cluster), 1, 300)
      end
    end
  end
  lanes[lane] = lanes[lane] or {}
  table.insert(lanes[lane], last)
end
for lane, ids in pairs(lanes) do table.insert(found, {lane, table.concat(ids, ' ')}) end
return {last, found}
