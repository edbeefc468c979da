-- Stores changed object records, each with all that follows from it: the index, the counts, the list of rejections and
-- the audit log. It needs index.lua and series.lua.
--
-- ARGV: the changes as JSON, and then two arguments for each change: the record as it was read, and as it is to be.
-- An empty record stands for none.
-- Returns: the UIDs of the records that are no longer as the caller has read them. If there is any, nothing is written.

local changes = cjson.decode(ARGV[1])
local function old_record(at) return ARGV[2 * at] end
local function new_record(at) return ARGV[2 * at + 1] end

local function add_to_count(name, amount)
  if redis.call('HINCRBY', '$OBJECT_COUNTS', name, amount) <= 0 then redis.call('HDEL', '$OBJECT_COUNTS', name) end
end

local function apply(change, record)
  if record == '' then
    redis.call('HDEL', '$OBJECTS', change.id)
  else
    redis.call('HSET', '$OBJECTS', change.id, record)
  end
  for _, entry in ipairs(change.removed) do remove_entry(entry) end
  for _, entry in ipairs(change.added) do add_entry(entry) end
  for name, amount in pairs(change.counts) do add_to_count(name, amount) end
  for _, upcoming in ipairs(change.upcoming) do change_upcoming(unpack(upcoming)) end
  for _, command in ipairs(change.commands) do redis.call(unpack(command)) end
  if change.audit ~= '' then
    local audit_id = redis.call('XADD', '$AUDIT', '*', 'json', change.audit)
    redis.call('XADD', '$AUDIT', '*', 'of', audit_id, 'result', 'accepted')
  end
end

local outdated = {}
for at, change in ipairs(changes) do
  local stored = redis.call('HGET', '$OBJECTS', change.id) or ''
  if stored ~= old_record(at) then table.insert(outdated, change.uid) end
end
if #outdated > 0 then return outdated end

for at, change in ipairs(changes) do
  -- A step that is still under way must not make a new record for an object that has just gone.
  local has_just_gone = old_record(at) == '' and redis.call('ZSCORE', '$GONE', change.uid)
  if not has_just_gone then apply(change, new_record(at)) end
end
-- With no record left, a catalogue has nothing to catch up on.
if redis.call('EXISTS', '$OBJECTS') == 0 then redis.call('DEL', '$OBJECT_CHANGES') end
return {}
