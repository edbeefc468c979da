-- Stores backups, in their order, for as long as all backups stay within a limit. It needs capped_family.lua.
--
-- With an archive, a backup does not expire until the archive has it, and those that the archive has make room.
--
-- KEYS: the key of each backup.
-- ARGV: the lifetime in seconds, the limit in bytes, and then each backup's size and value in turn.
-- Returns: how many of the backups were stored.

local backups = {sizes = '$BACKUP_SIZES', checks = '$BACKUP_CHECKS'}
local lifetime, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
local has_an_archive = redis.call('EXISTS', '$ARCHIVE') == 1

-- Removes the oldest backup that the archive has. Returns false if there is none.
local function make_room()
  local oldest = redis.call('ZPOPMIN', '$ARCHIVED_BACKUPS')[1]
  if oldest then remove(backups, oldest) end
  return oldest ~= nil
end

forget_expired(backups)
redis.call('ZREMRANGEBYSCORE', '$ARCHIVED_BACKUPS', '-inf', now)

for at, key in ipairs(KEYS) do
  local size, value = tonumber(ARGV[2 * at + 1]), ARGV[2 * at + 2]
  while not put(backups, key, value, size, lifetime, limit) do
    if size > limit or not make_room() then return at - 1 end
  end
  if has_an_archive then
    redis.call('PERSIST', key)
    redis.call('ZREM', '$ARCHIVED_BACKUPS', key)
    redis.call('ZADD', '$BACKUPS_TO_ARCHIVE', now + lifetime, key)
  end
end
return #KEYS
