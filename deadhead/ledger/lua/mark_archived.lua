-- Notes that the archive has a backup, which may then expire or make room. A backup that was saved again since it was
-- read for the archive goes on waiting, and so does every backup if the archive is another one by now.
--
-- KEYS: the backup's key.
-- ARGV: the archive's URL, and the SHA-1 of the value that was copied, or of an empty string if there was none.
-- Returns: 1 if the backup no longer waits because of this call, or else 0.

local key = KEYS[1]
local expires_at = redis.call('ZSCORE', '$BACKUPS_TO_ARCHIVE', key)
if not expires_at or redis.call('HGET', '$ARCHIVE', 'url') ~= ARGV[1] then return 0 end
if redis.sha1hex(redis.call('GET', key) or '') ~= ARGV[2] then return 0 end

redis.call('ZREM', '$BACKUPS_TO_ARCHIVE', key)
redis.call('ZADD', '$ARCHIVED_BACKUPS', expires_at, key)
redis.call('EXPIREAT', key, math.floor(tonumber(expires_at)))
return 1
