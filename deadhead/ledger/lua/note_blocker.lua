-- Notes that a cause blocks an object.
--
-- KEYS: the hash of the cause.
-- ARGV: the time, the job that offers to announce the cause or else '', the seconds to remember the cause for, and
-- the shortest lull.
-- Returns: since when the cause has blocked objects, and the job that is to announce it.

local cause, now, job, lifetime = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- While a cause lasts, its objects meet it again within half of its age. So after a longer lull, it has begun anew.
local since, seen = unpack(redis.call('HMGET', cause, 'since', 'seen'))
local has_begun_anew = not seen or now - seen > seen - since + ARGV[4]
redis.call('HSET', cause, 'since', has_begun_anew and now or since, 'seen', now)

if job ~= '' then redis.call('HSETNX', cause, 'announcer', job) end
redis.call('EXPIRE', cause, lifetime)
return redis.call('HMGET', cause, 'since', 'announcer')
