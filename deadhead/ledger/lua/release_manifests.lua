-- Releases stored manifests. It needs manifests.lua.
--
-- ARGV: their digest.

release_manifests(ARGV[1])
