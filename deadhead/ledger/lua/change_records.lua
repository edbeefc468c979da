-- Makes transitions of object records, each with all that follows from it: the index, the counts, the list of
-- rejections and the audit log. It needs index.lua.
--
-- If any record is no longer as the caller has read it, nothing is written, and the reply names those records.
--
-- ARGV: the changes as JSON, and then for each the record as it was read and as it is to be. Empty stands for none.

local changes, outdated = cjson.decode(ARGV[1]), {}
for at, change in ipairs(changes) do
  if (redis.call('HGET', '$OBJECTS', change.id) or '') ~= ARGV[2 * at] then outdated[#outdated + 1] = change.uid end
end
if #outdated > 0 then return outdated end

local function count(name, by)
  if redis.call('HINCRBY', '$OBJECT_COUNTS', name, by) <= 0 then redis.call('HDEL', '$OBJECT_COUNTS', name) end
end

local function make(change, stored)
  if stored == '' then
    redis.call('HDEL', '$OBJECTS', change.id)
  else
    redis.call('HSET', '$OBJECTS', change.id, stored)
  end
  for _, entry in ipairs(change.removed) do remove_entry(entry) end
  for _, entry in ipairs(change.added) do add_entry(entry) end
  for name, by in pairs(change.counts) do count(name, by) end
  for _, command in ipairs(change.commands) do redis.call(unpack(command)) end
  if change.audit ~= '' then
    local record = redis.call('XADD', '$AUDIT', '*', 'json', change.audit)
    redis.call('XADD', '$AUDIT', '*', 'of', record, 'result', 'accepted')
  end
end

for at, change in ipairs(changes) do
  local has_just_gone = ARGV[2 * at] == '' and redis.call('ZSCORE', '$GONE', change.uid)
  if not has_just_gone then make(change, ARGV[2 * at + 1]) end
end
return outdated
