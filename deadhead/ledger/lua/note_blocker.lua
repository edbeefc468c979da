-- Notes that a cause blocks an object. Returns since when it has, and which job is to announce it.
--
-- KEYS: the hash of the cause.
-- ARGV: the time, the job that offers to announce it or nothing, and the seconds for which it is remembered.

local cause, now, job = KEYS[1], ARGV[1], ARGV[2]
redis.call('HSETNX', cause, 'since', now)
if job ~= '' then redis.call('HSETNX', cause, 'announcer', job) end
redis.call('EXPIRE', cause, ARGV[3])
return redis.call('HMGET', cause, 'since', 'announcer')
