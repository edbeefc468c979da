-- Notes that a cause blocks an object.
--
-- KEYS: the hash of the cause.
-- ARGV: the time, the job that offers to announce the cause or else '', and the seconds to remember the cause for.
-- Returns: since when the cause has blocked objects, and the job that is to announce it.

local cause, now, job, lifetime = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
redis.call('HSETNX', cause, 'since', now)
if job ~= '' then redis.call('HSETNX', cause, 'announcer', job) end
redis.call('EXPIRE', cause, lifetime)
return redis.call('HMGET', cause, 'since', 'announcer')
