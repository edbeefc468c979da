-- Stores the manifests of a request, if all stored manifests then stay within a limit. It needs capped_family.lua.
--
-- KEYS: their key.
-- ARGV: the lifetime in seconds, the limit in bytes, the size with which they count, and the value.
-- Returns: 1 if they were stored, or else 0.

local manifests = {sizes = '$MANIFEST_SIZES', checks = '$MANIFEST_CHECKS'}
local lifetime, limit, size = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

forget_expired(manifests)
return put(manifests, KEYS[1], ARGV[4], size, lifetime, limit) and 1 or 0
